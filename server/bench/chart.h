// Line charts as inline SVG. Their looks come from the page's style sheet.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace sardine::bench {

struct Point {
  double x = 0;  // Both are finite, and not negative.
  double y = 0;
};

struct Line {
  std::string name;     // Shown under the pointer.
  std::string classes;  // For CSS, which gives the colour.
  std::vector<Point> points;
  bool dots = false;
};

struct Chart {
  std::string title;
  std::string x_label;
  std::string y_label;
  std::vector<Line> lines;
  std::optional<double> limit;  // A level to mark.
  bool may_be_log = false;      // Whether y takes a logarithmic scale if it spans a wide range.
};

// A <figure>, or nothing if there is no point to draw.
std::string ChartHtml(const Chart& chart);

// Fit for an element's text and for an attribute in quotes.
std::string EscapeHtml(std::string_view text);

}  // namespace sardine::bench
