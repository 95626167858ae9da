#include "text/marked_text.h"

#include <algorithm>

#include "text/python_strings.h"
#include "text/utf8.h"

namespace chaski::text {

MarkedText MarkedText::trusted(std::string_view text) {
  MarkedText marked;
  marked.append(text, true);
  return marked;
}

std::size_t MarkedText::allocated_bytes() const {
  return string_.capacity() + trusted_.capacity() * sizeof(Span);
}

bool MarkedText::is_trusted(std::string_view view) const {
  const std::size_t begin = offset_of(view);
  const auto span = first_ending_after(begin);
  return span != trusted_.end() && span->begin <= begin && begin + view.size() <= span->end;
}

MarkedText MarkedText::part(std::string_view view) const {
  MarkedText copy;
  copy.append_part(*this, view);
  return copy;
}

MarkedText MarkedText::respelled(std::string_view other) const {
  MarkedText copy;
  for_each_run([&](std::string_view run, bool is_trusted) {
    std::size_t bytes = 0;
    for (auto left = count_characters(run); left > 0; --left)
      bytes += character_length(other[bytes]);
    copy.append(other.substr(0, bytes), is_trusted);
    other.remove_prefix(bytes);
  });
  return copy;
}

MarkedText& MarkedText::append(std::string_view text, bool is_trusted) {
  if (is_trusted) mark({size(), size() + text.size()});
  string_ += text;
  return *this;
}

MarkedText& MarkedText::append_part(const MarkedText& other, std::string_view view) {
  const std::size_t begin = other.offset_of(view);
  const std::size_t end = begin + view.size();
  for (auto span = other.first_ending_after(begin);
       span != other.trusted_.end() && span->begin < end; ++span) {
    mark(
        {size() + std::max(span->begin, begin) - begin, size() + std::min(span->end, end) - begin});
  }
  string_ += view;
  return *this;
}

std::vector<MarkedText::Span>::const_iterator MarkedText::first_ending_after(
    std::size_t offset) const {
  return std::ranges::upper_bound(trusted_, offset, {}, &Span::end);
}

void MarkedText::mark(Span last) {
  if (last.begin == last.end) return;
  if (!trusted_.empty() && trusted_.back().end == last.begin) {
    trusted_.back().end = last.end;
  } else {
    trusted_.push_back(last);
  }
}

}  // namespace chaski::text
