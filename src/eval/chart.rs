//! Small SVG charts in one style. Each is a whole document, to be saved as a file or set inside a page.

use std::ops::Range;

use anyhow::Result;
use plotters::coord::Shift;
use plotters::coord::ranged1d::{KeyPointHint, NoDefaultFormatting, ValueFormatter};
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

/// Narrow enough to be read on a phone. The drawing scales with its box.
const SIZE: (u32, u32) = (480, 320);
const INK: RGBColor = RGBColor(0x3b, 0x44, 0x52);
const GRID: RGBColor = RGBColor(0xe4, 0xe7, 0xec);
/// From Okabe and Ito's palette, whose colours stay apart for colour-blind readers.
const COLOURS: [RGBColor; 6] = [
    RGBColor(0x00, 0x72, 0xb2),
    RGBColor(0xe6, 0x9f, 0x00),
    RGBColor(0x00, 0x9e, 0x73),
    RGBColor(0xcc, 0x79, 0xa7),
    RGBColor(0xd5, 0x5e, 0x00),
    RGBColor(0x56, 0xb4, 0xe9),
];
const LEGEND_LINE: i32 = 20;
/// A generous width for one letter, since the reader's font is unknown.
const LETTER_WIDTH: i32 = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scale {
    /// From zero.
    Linear,
    /// Points at or below zero are left out.
    Log,
    /// Fractions from 0 to 1, written as percentages.
    Percent,
}

/// What an axis measures, and how.
pub type Axis<'a> = (&'a str, Scale);

/// A named list of `(x, y)` points for a line, or of one height for each group of bars.
pub type Series<T> = (String, Vec<T>);

pub struct Lines<'a> {
    pub x: Axis<'a>,
    pub y: Axis<'a>,
    pub series: &'a [Series<(f64, f64)>],
    /// Adds the dashed line `y = x`.
    pub diagonal: bool,
}

pub struct Bars<'a> {
    pub groups: &'a [String],
    pub y: Axis<'a>,
    pub series: &'a [Series<f64>],
}

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;
type Plot<'a, 'b> = ChartContext<'a, SVGBackend<'b>, Cartesian2d<Ruler, Ruler>>;

impl Lines<'_> {
    pub fn svg(&self) -> Result<String> {
        /// A longer line is drawn without a dot on each point.
        const MOST_DOTS: usize = 24;
        let points = || self.series.iter().flat_map(|(_, points)| points);
        let x = Ruler::over(self.x.1, points().map(|point| point.0));
        let y = Ruler::over(self.y.1, points().map(|point| point.1));
        let ends = [x.range.start, x.range.end].map(|end| (end, end));
        draw(self.series, (self.x.0, x), (self.y.0, y), |plot| {
            if self.diagonal {
                plot.draw_series(DashedLineSeries::new(ends, 4, 4, INK.mix(0.5).into()))?;
            }
            for ((_, points), colour) in self.series.iter().zip(COLOURS.iter().cycle()) {
                let shown = points.iter().copied().filter(|&(x, y)| self.x.1.holds(x) && self.y.1.holds(y));
                let dot = if points.len() <= MOST_DOTS { 3 } else { 0 };
                plot.draw_series(LineSeries::new(shown, colour.filled().stroke_width(2)).point_size(dot))?;
            }
            Ok(())
        })
    }
}

impl Bars<'_> {
    pub fn svg(&self) -> Result<String> {
        /// Of a group's width; the rest is the gap to its neighbours.
        const FILLED: f64 = 0.84;
        let ticks = (0..).zip(self.groups).map(|(index, name)| (f64::from(index) + 0.5, name.clone())).collect();
        let x = Ruler { scale: Scale::Linear, range: 0.0..self.groups.len().max(1) as f64, ticks };
        let y = Ruler::over(self.y.1, self.series.iter().flat_map(|(_, heights)| heights).copied());
        let (floor, width) = (y.range.start, FILLED / self.series.len() as f64);
        draw(self.series, ("", x), (self.y.0, y), |plot| {
            for (index, ((_, heights), colour)) in self.series.iter().zip(COLOURS.iter().cycle()).enumerate() {
                for (group, &height) in heights.iter().enumerate().filter(|(_, height)| self.y.1.holds(**height)) {
                    let left = group as f64 + (1.0 - FILLED) / 2.0 + index as f64 * width;
                    let bar = Rectangle::new([(left, floor), (left + 0.92 * width, height)], colour.filled());
                    let above = font(13).pos(Pos::new(HPos::Center, VPos::Bottom));
                    let figure =
                        if self.y.1 == Scale::Percent { format!("{:.0}", 100.0 * height) } else { short(height) };
                    let top = EmptyElement::at((left + 0.46 * width, height));
                    plot.plotting_area().draw(&bar)?;
                    plot.plotting_area().draw(&(top + Text::new(figure, (0, -3), above)))?;
                }
            }
            Ok(())
        })
    }
}

/// Draws the legend and the axes, then lets `marks` fill in the plot. An axis with no title has no grid lines.
fn draw<T>(
    series: &[Series<T>],
    (x_title, x): (&str, Ruler),
    (y_title, y): (&str, Ruler),
    marks: impl FnOnce(&mut Plot) -> Result<()>,
) -> Result<String> {
    let mut svg = String::new();
    {
        let area = SVGBackend::with_string(&mut svg, SIZE).into_drawing_area();
        area.fill(&WHITE)?;
        let legend_height = legend(&area, series)?;
        let mut plot = ChartBuilder::on(&area)
            .margin_top(legend_height + 20)
            .margin_right(22)
            .x_label_area_size(if x_title.is_empty() { 28 } else { 46 })
            .y_label_area_size(62)
            .build_cartesian_2d(x, y)?;
        let mut mesh = plot.configure_mesh();
        mesh.x_desc(x_title).y_desc(y_title).label_style(font(16)).axis_desc_style(font(16));
        mesh.bold_line_style(GRID).light_line_style(TRANSPARENT).axis_style(GRID);
        if x_title.is_empty() {
            mesh.disable_x_mesh();
        }
        mesh.draw()?;
        marks(&mut plot)?;
        area.present()?;
    }
    Ok(svg)
}

/// Sets the series' names in lines above the plot, where they hide no data. Returns their height.
fn legend<T>(area: &Area, series: &[Series<T>]) -> Result<i32> {
    let (mut x, mut y) = (4, LEGEND_LINE / 2);
    for ((name, _), colour) in series.iter().zip(COLOURS.iter().cycle()) {
        let width = 22 + LETTER_WIDTH * name.chars().count() as i32;
        if x + width > SIZE.0 as i32 {
            (x, y) = (4, y + LEGEND_LINE);
        }
        area.draw(&Rectangle::new([(x, y - 5), (x + 10, y + 5)], colour.filled()))?;
        area.draw_text(name, &font(16).pos(Pos::new(HPos::Left, VPos::Center)), (x + 15, y))?;
        x += width;
    }
    Ok(y + LEGEND_LINE / 2)
}

fn font(size: u32) -> TextStyle<'static> {
    ("sans-serif", size).into_font().color(&INK)
}

/// A number in about three digits.
fn short(value: f64) -> String {
    match value.abs() {
        1e6.. => format!("{}M", short(value / 1e6)),
        1e4.. => format!("{}k", short(value / 1e3)),
        100.0.. | 0.0 => format!("{value:.0}"),
        size => {
            let places = 10_f64.powf(2.0 - size.log10().floor());
            ((value * places).round() / places).to_string()
        }
    }
}

impl Scale {
    fn holds(self, value: f64) -> bool {
        value.is_finite() && (self != Scale::Log || value > 0.0)
    }
}

/// An axis with its ticks. It stands for every [`Scale`], which in plotters would each be a type of their own.
struct Ruler {
    scale: Scale,
    range: Range<f64>,
    ticks: Vec<(f64, String)>,
}

impl Ruler {
    /// Ends on round numbers, just wide enough for `values`.
    fn over(scale: Scale, values: impl Iterator<Item = f64>) -> Ruler {
        let values: Vec<f64> = values.filter(|&value| scale.holds(value) && value > 0.0).collect();
        let [low, high] = [f64::min, f64::max].map(|end| values.iter().copied().reduce(end).unwrap_or(1.0));
        let ticks: Vec<f64> = match scale {
            Scale::Percent => vec![0.0, 0.25, 0.5, 0.75, 1.0],
            Scale::Linear => {
                let unit = 10_f64.powf((high / 5.0).log10().floor());
                let step = [1.0, 2.0, 5.0].into_iter().find(|units| 5.0 * units * unit >= high).unwrap_or(10.0) * unit;
                (0..=(high / step).ceil() as u32).map(|index| f64::from(index) * step).collect()
            }
            Scale::Log => {
                let first = low.log10().floor() as i32;
                (first..=(high.log10().ceil() as i32).max(first + 1)).map(|power| 10_f64.powi(power)).collect()
            }
        };
        let label = |tick: f64| if scale == Scale::Percent { format!("{}%", 100.0 * tick) } else { short(tick) };
        let range = ticks[0]..ticks[ticks.len() - 1];
        Ruler { scale, range, ticks: ticks.into_iter().map(|tick| (tick, label(tick))).collect() }
    }
}

impl Ranged for Ruler {
    type FormatOption = NoDefaultFormatting;
    type ValueType = f64;

    fn map(&self, value: &f64, (first, last): (i32, i32)) -> i32 {
        let along = |value: f64| if self.scale == Scale::Log { value.ln() } else { value };
        let share = (along(*value) - along(self.range.start)) / (along(self.range.end) - along(self.range.start));
        first + (share * f64::from(last - first)).round() as i32
    }

    fn key_points<Hint: KeyPointHint>(&self, _: Hint) -> Vec<f64> {
        self.ticks.iter().map(|(at, _)| *at).collect()
    }

    fn range(&self) -> Range<f64> {
        self.range.clone()
    }
}

impl ValueFormatter<f64> for Ruler {
    fn format_ext(&self, value: &f64) -> String {
        self.ticks.iter().find(|(at, _)| at == value).map(|(_, label)| label.clone()).unwrap_or_default()
    }
}
