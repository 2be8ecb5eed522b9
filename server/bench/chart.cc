#include "server/bench/chart.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "base/status.h"
#include "server/bench/report.h"

namespace sardine::bench {
namespace {

// The plot's edges, within a picture of 520 by 300.
constexpr double kLeft = 62;
constexpr double kRight = 502;
constexpr double kTop = 12;
constexpr double kBottom = 254;

struct Axis {
  std::vector<double> ticks;  // The first and the last are its ends.
  bool log = false;

  // From 0 to 1.
  double Place(double value) const {
    const double low = ticks.front();
    const double high = ticks.back();
    value = std::clamp(value, low, high);
    return log ? std::log(value / low) / std::log(high / low) : value / high;
  }
};

Axis LinearAxis(double max) {
  if (max <= 0) max = 1;
  double step = std::pow(10, std::floor(std::log10(max / 6)));
  for (const double factor : {2.0, 2.5, 2.0}) {
    if (max / step > 6) step *= factor;
  }
  Axis axis = {.ticks = {0}};
  while (axis.ticks.back() < max) axis.ticks.push_back(step * axis.ticks.size());
  return axis;
}

// Ticks at 1, 2 and 5 of each decade, or at 1 alone if there are many.
Axis LogAxis(double min, double max) {
  Axis axis = {.log = true};
  const bool sparse = max / min > 500;
  for (int exponent = static_cast<int>(std::floor(std::log10(min)));; ++exponent) {
    for (const int digit : {1, 2, 5}) {
      if (sparse && digit > 1) continue;
      const double tick = digit * std::pow(10, exponent);
      if (tick <= min) axis.ticks.clear();
      axis.ticks.push_back(tick);
      if (tick >= max) return axis;
    }
  }
}

struct Frame {
  Axis x;
  Axis y;

  double X(double value) const { return kLeft + (kRight - kLeft) * x.Place(value); }
  double Y(double value) const { return kBottom - (kBottom - kTop) * y.Place(value); }
};

Frame FrameFor(const Chart& chart) {
  double max_x = 0;
  double max_y = chart.limit.value_or(0);
  double min_y = INFINITY;
  double least_typical = INFINITY;
  for (const Line& line : chart.lines) {
    for (const Point& point : line.points) {
      max_x = std::max(max_x, point.x);
      max_y = std::max(max_y, point.y);
      min_y = std::min(min_y, point.y);
    }
    if (line.points.empty()) continue;
    least_typical = std::min(least_typical, line.points[line.dots ? 0 : line.points.size() / 2].y);
  }
  // Gaps of almost nothing, between tokens that came together, must not stretch the scale.
  const bool log = chart.may_be_log && max_y > 10 * least_typical;
  const double floor = std::max({min_y, least_typical / 5, max_y / 1e5});
  return {LinearAxis(max_x), log ? LogAxis(floor, max_y) : LinearAxis(max_y)};
}

std::string AxesSvg(const Chart& chart, const Frame& frame) {
  std::string svg;
  for (const double tick : frame.y.ticks) {
    absl::StrAppendFormat(
        &svg, R"(<path class="grid" d="M%g %.1fH%g"/><text class="y" x="%g" y="%.1f">%.8g</text>)",
        kLeft, frame.Y(tick), kRight, kLeft - 8, frame.Y(tick) + 4, tick);
  }
  for (const double tick : frame.x.ticks) {
    absl::StrAppendFormat(
        &svg, R"(<path class="grid" d="M%.1f %gV%g"/><text x="%.1f" y="%g">%.8g</text>)",
        frame.X(tick), kTop, kBottom, frame.X(tick), kBottom + 18, tick);
  }
  absl::StrAppendFormat(
      &svg,
      R"svg(<text x="%g" y="294">%s</text><text transform="translate(12 %g) rotate(-90)">%s</text>)svg",
      (kLeft + kRight) / 2, EscapeHtml(chart.x_label), (kTop + kBottom) / 2,
      EscapeHtml(chart.y_label + (frame.y.log ? ", log scale" : "")));
  if (chart.limit) {
    const double y = frame.Y(*chart.limit);
    absl::StrAppendFormat(
        &svg,
        R"(<path class="limit" d="M%g %.1fH%g"/><text class="limit" x="%g" y="%.1f">limit</text>)",
        kLeft, y, kRight, kLeft + 6, y - 4);
  }
  return svg + "\n";
}

std::string LineSvg(const Line& line, const Frame& frame) {
  const std::string name = EscapeHtml(line.name);
  std::string path;
  std::string dots;
  for (const Point& point : line.points) {
    absl::StrAppendFormat(&path, "%.1f,%.1f ", frame.X(point.x), frame.Y(point.y));
    if (!line.dots) continue;
    absl::StrAppendFormat(
        &dots, R"(<circle cx="%.1f" cy="%.1f" r="3.5"><title>%s: %s at %s</title></circle>)",
        frame.X(point.x), frame.Y(point.y), name, Figure(point.y), Figure(point.x));
  }
  return Cat(R"(<g class=")", line.classes, R"("><title>)", name, R"(</title><polyline points=")",
             path, R"("/>)", dots, "</g>\n");
}

}  // namespace

std::string ChartHtml(const Chart& chart) {
  if (std::ranges::all_of(chart.lines, [](const Line& line) { return line.points.empty(); }))
    return "";
  const Frame frame = FrameFor(chart);
  const std::string title = EscapeHtml(chart.title);
  std::string html = Cat("<figure><figcaption>", title, "</figcaption>\n",
                         R"(<svg viewBox="0 0 520 300" role="img" aria-label=")", title, R"(">)",
                         AxesSvg(chart, frame));
  for (const Line& line : chart.lines) {
    if (!line.points.empty()) html += LineSvg(line, frame);
  }
  return html + "</svg></figure>\n";
}

std::string EscapeHtml(std::string_view text) {
  return absl::StrReplaceAll(
      std::string(text),
      {{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"\"", "&quot;"}, {"'", "&#39;"}});
}

}  // namespace sardine::bench
