//! Draws charts as SVG. Each has its own white ground, so that it reads on a dark page too.

use std::ops::Range;

use plotters::coord::Shift;
use plotters::coord::ranged1d::{DefaultFormatting, KeyPointHint};
use plotters::element::DashedPathElement;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::text::{self, one_line};
use crate::results::System;

const WIDTH: i32 = 860;
const LINES_HEIGHT: i32 = 500;
const MARGIN: i32 = 20;
/// The title, the remark and the legend lie above the data.
const HEAD_HEIGHT: i32 = 92;
const LEGEND_Y: i32 = 76;
const BAR_PITCH: i32 = 17;
const BAR_ROW_HEAD: i32 = 32;
const FONT: &str = "Helvetica, Arial, sans-serif";
const INK: RGBColor = RGBColor(0x22, 0x22, 0x22);
const GRID: RGBColor = RGBColor(0xe0, 0xe0, 0xe0);
const TITLE_CHARACTERS: usize = 90;
/// Loads that span more than this factor get a logarithmic axis.
const LINEAR_SPAN: f64 = 30.0;

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;

#[derive(Clone, Copy, PartialEq)]
pub enum Stroke {
    Solid,
    Dashed,
}

pub struct Line {
    pub system: System,
    pub label: String,
    pub stroke: Stroke,
    pub has_markers: bool,
    pub points: Vec<(f64, f64)>,
}

pub struct BarRow {
    pub label: String,
    /// A value for each of the two panels.
    pub bars: Vec<(System, [Option<f64>; 2])>,
}

/// It runs from its first tick to its last.
#[derive(Clone)]
pub struct Axis {
    title: String,
    ticks: Vec<(f64, String)>,
    is_logarithmic: bool,
}

impl Axis {
    pub fn logarithmic(title: &str, ticks: Vec<(f64, String)>) -> Self {
        Self { title: format!("{title} (log scale)"), ticks, is_logarithmic: true }
    }

    /// Logarithmic, around positive values.
    pub fn spanning(title: &str, values: impl Iterator<Item = f64>) -> Self {
        let (least, most) = bounds(values);
        let steps: &[f64] = if most / least > 1e3 { &[1.0] } else { &[1.0, 2.0, 5.0] };
        let round: Vec<_> = round_numbers(steps).collect();
        let first = round.iter().rposition(|&it| it < least).unwrap_or(0).min(round.len() - 2);
        let last = round.iter().position(|&it| it > most).unwrap_or(round.len() - 1).max(first + 1);
        Self::logarithmic(title, round[first..=last].iter().copied().map(tick).collect())
    }

    /// From zero, unless that would crowd the small values.
    pub fn fitting(title: &str, values: impl Iterator<Item = f64> + Clone) -> Self {
        let (least, most) = bounds(values.clone());
        let step = round_numbers(&[1.0, 2.0, 5.0]).find(|step| step * 8.0 > most);
        let Some(step) = step.filter(|_| most / least <= LINEAR_SPAN) else {
            return Self::spanning(title, values);
        };
        let ticks = (0..=(most / step) as u32 + 1).map(|index| tick(f64::from(index) * step)).collect();
        Self { title: title.to_owned(), ticks, is_logarithmic: false }
    }

    fn label(&self, at: f64) -> String {
        self.ticks.iter().find(|tick| tick.0 == at).map(|tick| tick.1.clone()).unwrap_or_default()
    }
}

impl Ranged for Axis {
    type FormatOption = DefaultFormatting;
    type ValueType = f64;

    fn map(&self, value: &f64, (from, to): (i32, i32)) -> i32 {
        let scale = |value: f64| if self.is_logarithmic { value.ln() } else { value };
        let Range { start, end } = self.range();
        let share = (scale(*value) - scale(start)) / (scale(end) - scale(start));
        from + (share.clamp(0.0, 1.0) * f64::from(to - from)).round() as i32
    }

    fn key_points<Hint: KeyPointHint>(&self, hint: Hint) -> Vec<f64> {
        if hint.weight().allow_light_points() {
            Vec::new()
        } else {
            self.ticks.iter().map(|it| it.0).collect()
        }
    }

    fn range(&self) -> Range<f64> {
        self.ticks[0].0..self.ticks[self.ticks.len() - 1].0
    }
}

fn bounds(values: impl Iterator<Item = f64>) -> (f64, f64) {
    values.fold((f64::MAX, f64::MIN), |(least, most), value| (least.min(value), most.max(value)))
}

fn round_numbers(steps: &[f64]) -> impl Iterator<Item = f64> {
    (0..16).flat_map(move |power| steps.iter().map(move |step| step * 10f64.powi(power) / 1e4))
}

fn tick(at: f64) -> (f64, String) {
    (at, if at.fract() == 0.0 { text::grouped(at) } else { (at as f32).to_string() })
}

pub fn lines(title: &str, remark: &str, x: Axis, y: Axis, lines: &[Line]) -> anyhow::Result<String> {
    canvas(title, remark, LINES_HEIGHT, |area| {
        let mut chart = ChartBuilder::on(area)
            .margin_top(HEAD_HEIGHT + 8)
            .margin_left(MARGIN / 2)
            .margin_right(2 * MARGIN)
            .margin_bottom(MARGIN / 2)
            .x_label_area_size(46)
            .y_label_area_size(70)
            .build_cartesian_2d(x.clone(), y.clone())?;
        chart
            .configure_mesh()
            .bold_line_style(GRID)
            .axis_style(INK)
            .label_style(font(13.0))
            .axis_desc_style(font(14.0))
            .x_desc(&x.title)
            .y_desc(&y.title)
            .x_label_formatter(&|at| x.label(*at))
            .y_label_formatter(&|at| y.label(*at))
            .draw()?;
        let mut left = MARGIN;
        for line in lines {
            let pixels: Vec<_> = line.points.iter().map(|point| chart.backend_coord(point)).collect();
            trace(area, line, &pixels, &pixels)?;
            trace(area, line, &[(left, LEGEND_Y), (left + 34, LEGEND_Y)], &[(left + 17, LEGEND_Y)])?;
            left = legend_label(area, &line.label, left + 34)?;
        }
        Ok(())
    })
}

/// In two panels, which share each row's scale.
pub fn bars(title: &str, remark: &str, panels: [&str; 2], rows: &[BarRow]) -> anyhow::Result<String> {
    let row_height = |row: &BarRow| BAR_ROW_HEAD + BAR_PITCH * row.bars.len() as i32 + 4;
    let height = HEAD_HEIGHT + rows.iter().map(row_height).sum::<i32>() + MARGIN / 2;
    let (panel_starts, longest) = ([MARGIN + 75, MARGIN + 455], 310.0);
    canvas(title, remark, height, |area| {
        for (heading, left) in panels.into_iter().zip(panel_starts) {
            area.draw_text(heading, &font(14.0), (left, LEGEND_Y + 4))?;
        }
        let mut top = HEAD_HEIGHT;
        for row in rows {
            area.draw(&PathElement::new([(MARGIN, top + 4), (WIDTH - MARGIN, top + 4)], GRID))?;
            area.draw_text(&shortened(&row.label), &bold(13.0), (MARGIN, top + 19))?;
            let (_, most) = bounds(row.bars.iter().flat_map(|(_, values)| values).flatten().copied());
            for (index, (system, values)) in row.bars.iter().enumerate() {
                let middle = top + BAR_ROW_HEAD + BAR_PITCH * index as i32 + BAR_PITCH / 2;
                area.draw_text(system.name(), &font(13.0), (MARGIN, middle))?;
                for (value, left) in values.iter().zip(panel_starts) {
                    let Some(value) = *value else { continue };
                    let right = left + ((value / most * longest) as i32).max(1);
                    area.draw(&Rectangle::new(
                        [(left, middle - 6), (right, middle + 7)],
                        colour(*system).filled(),
                    ))?;
                    area.draw_text(&format!("{} s", text::number(value)), &font(13.0), (right + 6, middle))?;
                }
            }
            top += row_height(row);
        }
        Ok(())
    })
}

fn canvas(
    title: &str,
    remark: &str,
    height: i32,
    draw: impl FnOnce(&Area<'_>) -> anyhow::Result<()>,
) -> anyhow::Result<String> {
    let mut svg = String::new();
    {
        let area = SVGBackend::with_string(&mut svg, (WIDTH as u32, height as u32)).into_drawing_area();
        area.fill(&WHITE)?;
        area.draw_text(&shortened(title), &bold(17.0), (MARGIN, 24))?;
        area.draw_text(remark, &font(13.0), (MARGIN, 48))?;
        draw(&area)?;
        area.present()?;
    }
    Ok(svg)
}

fn trace(area: &Area<'_>, line: &Line, path: &[(i32, i32)], markers: &[(i32, i32)]) -> anyhow::Result<()> {
    let colour = colour(line.system);
    match line.stroke {
        Stroke::Solid => area.draw(&PathElement::new(path, colour.stroke_width(2)))?,
        Stroke::Dashed => area.draw(&DashedPathElement::new(path.to_vec(), 5, 4, colour.stroke_width(2)))?,
    }
    for &(x, y) in markers.iter().filter(|_| line.has_markers) {
        match line.system {
            System::Millrace => area.draw(&Circle::new((x, y), 4, colour.filled()))?,
            System::Kafka => area.draw(&Rectangle::new([(x - 4, y - 4), (x + 4, y + 4)], colour.filled()))?,
            System::Bare => area.draw(&TriangleMarker::new((x, y), 5, colour.filled()))?,
        }
    }
    Ok(())
}

/// Returns where the next entry starts. The viewer picks the font, so the width is an estimate.
fn legend_label(area: &Area<'_>, label: &str, left: i32) -> anyhow::Result<i32> {
    area.draw_text(label, &font(13.0), (left + 6, LEGEND_Y))?;
    Ok(left + 22 + 13 * label.len() as i32 / 2)
}

/// Okabe and Ito's blue and vermilion, which stay apart in every common colour blindness.
fn colour(system: System) -> RGBColor {
    match system {
        System::Millrace => RGBColor(0x00, 0x72, 0xb2),
        System::Kafka => RGBColor(0xd5, 0x5e, 0x00),
        System::Bare => RGBColor(0x99, 0x99, 0x99),
    }
}

fn font(pixels: f64) -> TextStyle<'static> {
    styled(pixels, FontStyle::Normal)
}

fn bold(pixels: f64) -> TextStyle<'static> {
    styled(pixels, FontStyle::Bold)
}

fn styled(pixels: f64, style: FontStyle) -> TextStyle<'static> {
    // The SVG backend divides sizes by 1.24.
    FontDesc::new(FontFamily::Name(FONT), pixels * 1.24, style)
        .color(&INK)
        .pos(Pos::new(HPos::Left, VPos::Center))
}

fn shortened(title: &str) -> String {
    let mut title = one_line(title);
    if let Some((at, _)) = title.char_indices().nth(TITLE_CHARACTERS) {
        title.replace_range(at.., "…");
    }
    title
}
