//! Two charts in one SVG: speed against threads, and each setting's time per phase.

use anyhow::Result;
use keyweld::Stats;
use plotters::coord::Shift;
use plotters::prelude::*;

use super::knobs::THREADS;
use super::search::{Outcome, Trial};

const WIDTH: u32 = 900;
const SCALING_HEIGHT: u32 = 320;
const BAR_HEIGHT: u32 = 26;
const FONT: (&str, u32) = ("sans-serif", 15);
const TITLE: (&str, u32) = ("sans-serif", 22);
/// Colours that stay apart for colour-blind readers.
const PHASES: [(&str, RGBColor); 4] = [
    ("build", RGBColor(0, 114, 178)),
    ("seal", RGBColor(86, 180, 233)),
    ("probe", RGBColor(230, 159, 0)),
    ("drain", RGBColor(204, 121, 167)),
];

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;

pub fn svg(outcome: &Outcome) -> Result<String> {
    let combined = outcome.retests.iter().filter(|trial| trial.changes.len() > 1);
    let trials: Vec<&Trial> = outcome.trials.iter().chain(combined).collect();
    let mut svg = String::new();
    {
        let size = (WIDTH, SCALING_HEIGHT + 120 + BAR_HEIGHT * trials.len().max(4) as u32);
        let page = SVGBackend::with_string(&mut svg, size).into_drawing_area();
        page.fill(&WHITE)?;
        let (top, bottom) = page.split_vertically(SCALING_HEIGHT);
        draw_scaling(&top, &outcome.trials)?;
        draw_phases(&bottom, &trials)?;
        page.present()?;
    }
    Ok(svg)
}

fn draw_scaling(area: &Area, trials: &[Trial]) -> Result<()> {
    let varies_threads = |trial: &&Trial| trial.changes.iter().all(|change| change.knob == THREADS);
    let mut trials: Vec<&Trial> = trials.iter().filter(varies_threads).collect();
    trials.sort_by_key(|trial| trial.stats.threads);
    let (fewest, most) = (trials[0].stats.threads as f64, trials[trials.len() - 1].stats.threads);
    let speed = |trial: &Trial, share| trials[0].times.median() / trial.times.quantile(share);
    let top = trials.iter().map(|trial| speed(trial, 0.0)).fold(most as f64 / fewest, f64::max);
    let mut chart = ChartBuilder::on(area)
        .caption("Scaling with threads", TITLE)
        .margin(15)
        .x_label_area_size(40)
        .y_label_area_size(60)
        .build_cartesian_2d(0..most + 1, 0.0..top * 1.1)?;
    chart
        .configure_mesh()
        .light_line_style(TRANSPARENT)
        .label_style(FONT)
        .x_desc("threads")
        .y_desc("speed-up")
        .draw()?;
    let (grey, blue) = (BLACK.mix(0.35), PHASES[0].1);
    let line = |height: &dyn Fn(&Trial) -> f64| -> Vec<_> {
        trials.iter().map(|trial| (trial.stats.threads, height(trial))).collect()
    };
    let ideal = line(&|trial| trial.stats.threads as f64 / fewest);
    let measured = line(&|trial| speed(trial, 0.5));
    for (name, points, colour) in [("ideal", ideal, grey), ("median, with the spread", measured, blue.into())]
    {
        let key = move |(x, y)| PathElement::new([(x, y), (x + 18, y)], colour.stroke_width(2));
        chart.draw_series(LineSeries::new(points, colour.stroke_width(2)))?.label(name).legend(key);
    }
    chart.draw_series(trials.iter().map(|trial| {
        let [slowest, median, fastest] = [1.0, 0.5, 0.0].map(|share| speed(trial, share));
        ErrorBar::new_vertical(trial.stats.threads, slowest, median, fastest, blue.filled(), 8)
    }))?;
    let mut legend = chart.configure_series_labels();
    Ok(legend.position(SeriesLabelPosition::UpperLeft).label_font(FONT).background_style(WHITE).draw()?)
}

/// The milliseconds at which each phase starts, and at which the last one ends.
fn phase_starts(stats: &Stats) -> [f64; 5] {
    let seconds = [stats.build_seconds, stats.seal_seconds, stats.probe_seconds, stats.drain_seconds];
    std::array::from_fn(|phase| 1000.0 * seconds[..phase].iter().sum::<f64>())
}

fn draw_phases(area: &Area, trials: &[&Trial]) -> Result<()> {
    let longest = trials.iter().map(|trial| phase_starts(&trial.stats)[4]).fold(0.01, f64::max);
    let last = trials.len() - 1;
    let mut chart = ChartBuilder::on(area)
        .caption("Time per phase, in each setting's fastest run", TITLE)
        .margin(15)
        .x_label_area_size(40)
        .y_label_area_size(190)
        .build_cartesian_2d(0.0..longest * 1.2, (0..last.max(1)).into_segmented())?;
    let name = |row: &SegmentValue<usize>| match *row {
        SegmentValue::CenterOf(row) if row <= last && trials[last - row].changes.len() > 1 => {
            "combined".into()
        }
        SegmentValue::CenterOf(row) if row <= last => trials[last - row].name(),
        _ => String::new(),
    };
    let mut axes = chart.configure_mesh();
    axes.disable_y_mesh().light_line_style(TRANSPARENT).label_style(FONT).x_desc("milliseconds");
    axes.y_labels(trials.len() + 1).y_label_formatter(&name).draw()?;
    for (phase, (name, colour)) in PHASES.into_iter().enumerate() {
        let bars = trials.iter().rev().enumerate().map(|(row, trial)| {
            let starts = phase_starts(&trial.stats);
            let corners = [
                (starts[phase], SegmentValue::Exact(row)),
                (starts[phase + 1], SegmentValue::Exact(row + 1)),
            ];
            let mut bar = Rectangle::new(corners, colour.filled());
            bar.set_margin(4, 4, 0, 0);
            bar
        });
        let key = move |(x, y)| Rectangle::new([(x, y - 6), (x + 12, y + 6)], colour.filled());
        chart.draw_series(bars)?.label(name).legend(key);
    }
    let mut legend = chart.configure_series_labels();
    Ok(legend.position(SeriesLabelPosition::UpperRight).label_font(FONT).background_style(WHITE).draw()?)
}
