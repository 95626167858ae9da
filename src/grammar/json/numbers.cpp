#include "grammar/json/numbers.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <fmt/format.h>

namespace chaski::grammar {
namespace {

// On each side of the point: enough for any 64-bit integer, and for a double's digits.
constexpr int kMaxDigits = 20;
constexpr int kMaxExponent = 99;
// Past this, doubles are all whole.
constexpr long double kFirstWithoutFraction = 0x1p52L;

/// The digits on each side of the point. The fraction ends in no zero.
struct Decimal {
  std::string whole, fraction;
};

/// A fraction gets the shortest digits that read back as the same double.
Decimal decimal_of(long double magnitude) {
  if (magnitude == std::floor(magnitude)) return {fmt::format("{:.0f}", std::abs(magnitude)), ""};
  std::array<char, 400> text{};
  char* end = std::to_chars(text.data(), text.data() + text.size(), static_cast<double>(magnitude),
                            std::chars_format::fixed)
                  .ptr;
  char* point = std::find(text.data(), end, '.');
  return {{text.data(), point}, {std::min(point + 1, end), end}};
}

class NumberTerms {
 public:
  explicit NumberTerms(Grammar& grammar) : g_(grammar), digit_(grammar.range('0', '9')) {}

  Term unbounded(bool is_whole) {
    const Term whole = g_.sequence(
        {g_.optional(g_.literal("-")),
         g_.choice({g_.literal("0"),
                    g_.sequence({g_.range('1', '9'), g_.repeat(digit_, 0, kMaxDigits - 1)})})});
    if (is_whole) return whole;
    return g_.sequence({whole, any_fraction(),
                        g_.optional(g_.sequence({g_.one_of("eE"), g_.optional(g_.one_of("+-")),
                                                 g_.repeat(digit_, 1, 2)}))});
  }

  /// Numbers with no sign. `low` is 0 or more.
  Term magnitudes(long double low, long double high, bool is_whole) {
    if (low > high) return g_.choice({});
    const Term integers = wholes(std::ceil(low), std::floor(high));
    if (is_whole) return integers;
    return g_.choice(
        {integers, fractions(low, std::min(high, kFirstWithoutFraction)), scientific(low, high)});
  }

 private:
  Term any_fraction() {
    return g_.optional(g_.sequence({g_.literal("."), g_.repeat(digit_, 1, kMaxDigits)}));
  }

  Term wholes(long double low, long double high) {
    if (low > high || std::isinf(low)) return g_.choice({});
    const std::string first = decimal_of(low).whole;
    const std::string nines(std::max<std::size_t>(kMaxDigits, first.size() + 1), '9');
    std::string last = std::isinf(high) ? nines : decimal_of(high).whole;
    if (last.size() > nines.size()) last = nines;
    if (first.size() == last.size()) return digits_between(first, last);
    const int shortest = static_cast<int>(first.size()), longest = static_cast<int>(last.size());
    return g_.choice({digits_between(first, std::string(shortest, '9')),
                      g_.sequence({g_.range('1', '9'), g_.repeat(digit_, shortest, longest - 2)}),
                      digits_between("1" + std::string(longest - 1, '0'), last)});
  }

  /// The strings of digits from `low` to `high`, which are of one length.
  Term digits_between(std::string_view low, std::string_view high) {
    const int size = static_cast<int>(low.size());
    const std::string zeros(size, '0'), nines(size, '9');
    if (low == zeros && high == nines) return g_.repeat(digit_, size, size);
    const auto starting = [&](int first, int last, std::string_view from, std::string_view to) {
      return g_.sequence({g_.range(first, last), digits_between(from.substr(1), to.substr(1))});
    };
    if (low[0] == high[0]) return starting(low[0], low[0], low, high);
    return g_.choice({starting(low[0], low[0], low, nines),
                      starting(low[0] + 1, high[0] - 1, zeros, nines),
                      starting(high[0], high[0], zeros, high)});
  }

  /// Numbers with a point.
  Term fractions(long double low, long double high) {
    if (low > high) return g_.choice({});
    const Decimal first = decimal_of(low), last = decimal_of(high);
    // Zeros that the bounds force after the point are not counted.
    const std::size_t zeros = high > 0 && high < 1 ? last.fraction.find_first_not_of('0') : 0;
    const int digits = kMaxDigits + static_cast<int>(zeros);
    const auto with = [&](Term whole, std::string_view from, std::optional<std::string_view> to) {
      return g_.sequence({whole, g_.literal("."), decimals_between(from, to, digits)});
    };
    if (first.whole == last.whole)
      return with(g_.literal(first.whole), first.fraction, last.fraction);
    return g_.choice({with(g_.literal(first.whole), first.fraction, std::nullopt),
                      with(wholes(std::floor(low) + 1, std::floor(high) - 1), "", std::nullopt),
                      with(g_.literal(last.whole), "", last.fraction)});
  }

  /// From 1 to `most` digits after a point, worth `low` to `high`. Those go on with zeros.
  Term decimals_between(std::string_view low, std::optional<std::string_view> high, int most) {
    if (most == 0) return g_.choice({});
    if (low.empty() && !high) return g_.repeat(digit_, 1, most);
    if (low.empty() && high->empty()) return g_.repeat(g_.literal("0"), 1, most);
    const auto tail = [](std::string_view text) { return text.substr(text.empty() ? 0 : 1); };
    const auto starting = [&](int first, int last, std::string_view from,
                              std::optional<std::string_view> to) {
      const Term more = decimals_between(from, to, most - 1);
      return g_.sequence({g_.range(first, last), from.empty() ? g_.optional(more) : more});
    };
    const int first = low.empty() ? '0' : static_cast<unsigned char>(low[0]);
    const int last = !high ? '9' + 1 : high->empty() ? '0' : (*high)[0];
    if (first == last) return starting(first, first, tail(low), tail(*high));
    return g_.choice({starting(first, first, tail(low), std::nullopt),
                      starting(first + 1, last - 1, "", std::nullopt),
                      high ? starting(last, last, "", tail(*high)) : g_.choice({})});
  }

  /// Such as 6.02e23, for powers of ten that are wholly in range. The digits before the exponent
  /// must be in range too, or else they would force a model to add one.
  Term scientific(long double low, long double high) {
    if (low > 1 || high < 10) return g_.choice({});
    const auto exponents = [&](long double most) {
      most = std::min<long double>(most, kMaxExponent);
      return g_.choice(
          {wholes(0, most), g_.sequence({g_.literal("0"), wholes(0, std::min(most, 9.0L))})});
    };
    // The margin keeps a rounded logarithm on the safe side.
    const long double up = std::floor(std::log10(high) - 1e-9L) - 1;
    const long double down = low == 0 ? kMaxExponent : std::floor(-std::log10(low) - 1e-9L);
    return g_.sequence({g_.range('1', '9'), any_fraction(), g_.one_of("eE"),
                        g_.choice({g_.sequence({g_.optional(g_.literal("+")), exponents(up)}),
                                   g_.sequence({g_.literal("-"), exponents(down)})})});
  }

  Grammar& g_;
  Term digit_;
};

}  // namespace

Term add_number(const NumberBounds& bounds, bool is_whole, Grammar& grammar) {
  NumberTerms terms(grammar);
  if (bounds.least == -HUGE_VALL && bounds.most == HUGE_VALL) return terms.unbounded(is_whole);
  constexpr long double kAboveZero = std::numeric_limits<double>::denorm_min();
  const Term negative =
      terms.magnitudes(std::max(-bounds.most, kAboveZero), -bounds.least, is_whole);
  return grammar.choice({terms.magnitudes(std::max(bounds.least, 0.0L), bounds.most, is_whole),
                         grammar.sequence({grammar.literal("-"), negative})});
}

}  // namespace chaski::grammar
