#include <algorithm>
#include <map>
#include <string>
#include <vector>

#include <fmt/format.h>

#include "grammar/json/numbers.h"

namespace chaski::grammar {
namespace {

constexpr int kMaxListedMultiples = 2000;
constexpr int kMaxWholeStep = 100;
constexpr int kMaxStepPlaces = 4;
// A multiple has up to so many digits, so a bound from here on rules none out.
constexpr int kMultipleDigits = 12;
constexpr long double kFarBound = 1e12L;

/// A step as a whole number of units of 10 to the power of minus `places`.
struct Step {
  long double units;
  int places;

  long double scale() const { return std::pow(10.0L, places); }
  double times(long double count) const { return static_cast<double>(count * units / scale()); }
};

std::optional<Step> step_of(double value) {
  for (Step step{}; step.places <= kMaxStepPlaces; ++step.places) {
    step.units = std::round(value * step.scale());
    if (step.times(1) == value) return step;
  }
  return std::nullopt;
}

Term listed_multiples(const NumberBounds& bounds, const Step& step, bool is_whole,
                      Grammar& grammar) {
  std::vector<Term> choices;
  const long double first = std::floor(bounds.least / step.times(1));
  for (int index = 0; index <= kMaxListedMultiples + 1; ++index) {
    const double value = step.times(first + index) + 0.0;
    const bool has_fraction = value != std::trunc(value);
    if (value < bounds.least || value > bounds.most || (is_whole && has_fraction)) continue;
    choices.push_back(grammar.literal(fmt::format("{}", value)));
    if (!is_whole && !has_fraction) choices.push_back(grammar.literal(fmt::format("{}.0", value)));
  }
  return grammar.choice(choices);
}

/// Those above zero. The digits so far leave a remainder, which decides what may follow.
Term whole_multiples(int step, Grammar& grammar) {
  const auto after_digit = [&](int remainder, int first_digit, const std::vector<Term>& rest) {
    std::map<int, ByteSet> digits;
    for (int digit = first_digit; digit <= 9; ++digit)
      digits[(10 * remainder + digit) % step].set('0' + digit);
    std::vector<Term> choices;
    choices.reserve(digits.size() + 1);
    for (const auto& [next, bytes] : digits)
      choices.push_back(grammar.sequence({grammar.one_of(bytes), rest[next]}));
    if (remainder == 0 && first_digit == 0) choices.push_back(grammar.sequence({}));
    return grammar.choice(choices);
  };
  std::vector<Term> rest(step, grammar.choice({}));
  rest[0] = grammar.sequence({});
  for (int digits = 1; digits < kMultipleDigits; ++digits) {
    std::vector<Term> longer(step);
    for (int remainder = 0; remainder < step; ++remainder)
      longer[remainder] = after_digit(remainder, 0, rest);
    rest = std::move(longer);
  }
  return after_digit(0, 1, rest);
}

/// Those above zero, of a step that divides 1.
Term fractional_multiples(const Step& step, Grammar& grammar) {
  std::vector<Term> fractions;
  for (int count = 1; step.times(count) < 1; ++count)
    fractions.push_back(grammar.literal(fmt::format("{}", step.times(count)).substr(1)));
  const Term fraction = grammar.choice(fractions);
  const Term whole = add_number({1, kFarBound / 1000}, true, grammar);
  return grammar.choice({grammar.sequence({grammar.literal("0"), fraction}),
                         grammar.sequence({whole, grammar.optional(grammar.choice(
                                                      {grammar.literal(".0"), fraction}))})});
}

}  // namespace

std::optional<Term> add_multiples(const NumberBounds& bounds, double step, bool is_whole,
                                  Grammar& grammar) {
  const std::optional<Step> exact = step_of(step);
  if (!exact) return std::nullopt;
  const bool divides_one = std::fmod(exact->scale(), exact->units) == 0;
  if (is_whole && divides_one) return add_number(bounds, true, grammar);
  if (std::abs(bounds.least) < kFarBound && std::abs(bounds.most) < kFarBound &&
      (bounds.most - bounds.least) / step <= kMaxListedMultiples)
    return listed_multiples(bounds, *exact, is_whole, grammar);

  const bool takes_negatives = bounds.least <= -kFarBound;
  if (bounds.most < kFarBound || (!takes_negatives && (bounds.least < 0 || bounds.least > step)))
    return std::nullopt;
  const bool is_small_whole = exact->places == 0 && step <= kMaxWholeStep;
  if (!is_small_whole && !(divides_one && exact->places < kMaxStepPlaces)) return std::nullopt;
  const Term positive = is_small_whole ? whole_multiples(static_cast<int>(step), grammar)
                                       : fractional_multiples(*exact, grammar);
  std::vector<Term> choices = {positive};
  if (bounds.least <= 0) choices.push_back(grammar.literal("0"));
  if (takes_negatives) choices.push_back(grammar.sequence({grammar.literal("-"), positive}));
  return grammar.choice(choices);
}

}  // namespace chaski::grammar
