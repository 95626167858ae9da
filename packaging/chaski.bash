# shellcheck shell=bash
# Completion for bash, and for zsh after bashcompinit. The words come from the program's own help.

_chaski() {
  local word=${COMP_WORDS[COMP_CWORD]} program=${COMP_WORDS[0]} words=''
  if [[ $word == -* ]]; then
    words=$("$program" "${COMP_WORDS[@]:1:$((COMP_CWORD > 1))}" --help-all 2>/dev/null |
      grep -E '^ {1,14}-' | cut -c-100 | grep -oE -- '--[a-z][a-z0-9-]*')
  elif ((COMP_CWORD == 1)); then
    words=$("$program" --help | awk 'listed && /^  [a-z]/ { print $1 } /^Commands/ { listed = 1 }')
  fi
  # shellcheck disable=SC2207 # The words have no spaces, and zsh has no mapfile.
  COMPREPLY=($(compgen -W "$words" -- "$word"))
}

complete -o default -F _chaski chaski
