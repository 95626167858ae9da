// Debian 13 ships no archive of fmt 10, so a static build compiles its definitions here.
#define FMT_CONSTEVAL  // its own uses of it do not compile with recent clang
#include <fmt/format-inl.h>

namespace fmt::detail {

template dragonbox::decimal_fp<float> dragonbox::to_decimal(float) noexcept;
template dragonbox::decimal_fp<double> dragonbox::to_decimal(double) noexcept;
template std::locale locale_ref::get<std::locale>() const;
template thousands_sep_result<char> thousands_sep_impl(locale_ref);
template char decimal_point_impl(locale_ref);
template void vformat_to(buffer<char>&, string_view, vformat_args<>::type, locale_ref);

}  // namespace fmt::detail
