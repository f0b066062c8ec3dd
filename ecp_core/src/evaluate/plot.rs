//! Draws recall against speed.

use super::measure::{EvalPoint, Evaluation};

/// The size that [`Evaluation::SVG_START`] declares.
const WIDTH: f64 = 720.0;
const HEIGHT: f64 = 440.0;
const LEFT: f64 = 80.0;
const RIGHT: f64 = WIDTH - 30.0;
const TOP: f64 = 50.0;
const BOTTOM: f64 = HEIGHT - 55.0;

/// Makes any text safe as XML content. XML has no way to write most control characters.
fn escape(text: &str) -> String {
    let safe = |c: char| match c {
        '&' | '<' | '>' | '"' | '\'' => format!("&#{};", u32::from(c)),
        _ if c.is_control() || matches!(c, '\u{FFFE}' | '\u{FFFF}') => c.escape_default().to_string(),
        _ => c.to_string(),
    };
    text.chars().map(safe).collect()
}

fn label(x: f64, y: f64, anchor: &str, text: &str) -> String {
    format!(r#"<text x="{x:.1}" y="{y:.1}" text-anchor="{anchor}">{}</text>"#, escape(text))
}

fn grid_line(from: (f64, f64), to: (f64, f64)) -> String {
    format!(r##"<path d="M{:.1} {:.1}L{:.1} {:.1}" stroke="#ddd"/>"##, from.0, from.1, to.0, to.1)
}

impl Evaluation {
    /// How every image of [`to_svg`](Self::to_svg) starts, by which an [`OutputFile`](crate::OutputFile) knows one.
    #[doc(hidden)]
    pub const SVG_START: &str =
        r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 720 440" font-family="sans-serif" font-size="13">"#;

    /// An SVG image of queries a second against recall, with each point's effort beside it.
    pub fn to_svg(&self, title: &str) -> String {
        let least = |of: fn(&EvalPoint) -> f64| self.points.iter().map(of).fold(f64::INFINITY, f64::min);
        let first_tenth = (least(|point| point.recall) * 10.0).floor().clamp(0.0, 9.0);
        let low = (least(|point| point.qps).log10() - 0.1).clamp(-3.0, 9.0);
        let high = (0.15 + (-least(|point| -point.qps)).log10()).max(low + 0.5).min(10.0);
        let x = |recall: f64| LEFT + (RIGHT - LEFT) * (10.0 * recall - first_tenth) / (10.0 - first_tenth);
        let y = |qps: f64| BOTTOM - (BOTTOM - TOP) * (qps.log10() - low) / (high - low);

        let mut parts = vec![
            Self::SVG_START.to_owned(),
            format!(r#"<rect width="{WIDTH}" height="{HEIGHT}" fill="white"/>"#),
            label(WIDTH / 2.0, 28.0, "middle", title),
            label(
                WIDTH / 2.0,
                HEIGHT - 14.0,
                "middle",
                &format!("recall@{} (points are labelled with their effort)", self.k),
            ),
            format!(
                r#"<g transform="rotate(-90)">{}</g>"#,
                label(-HEIGHT / 2.0, 18.0, "middle", "queries a second, on one thread")
            ),
        ];
        for recall in (first_tenth as u32..=10).map(|tenth| f64::from(tenth) / 10.0) {
            parts.push(grid_line((x(recall), TOP), (x(recall), BOTTOM)));
            parts.push(label(x(recall), BOTTOM + 18.0, "middle", &format!("{recall:.1}")));
        }
        let ticks = (-3..10).flat_map(|power| [1.0, 2.0, 5.0].map(|digit| digit * 10f64.powi(power)));
        for qps in ticks.filter(|qps| (low..=high).contains(&qps.log10())) {
            parts.push(grid_line((LEFT, y(qps)), (RIGHT, y(qps))));
            parts.push(label(
                LEFT - 8.0,
                y(qps) + 4.0,
                "end",
                &if qps < 1e3 { format!("{qps}") } else { format!("{}k", qps / 1e3) },
            ));
        }
        let mut points: Vec<&EvalPoint> = self.points.iter().collect();
        points.sort_by(|a, b| a.recall.total_cmp(&b.recall));
        let path: Vec<String> =
            points.iter().map(|point| format!("{:.1},{:.1}", x(point.recall), y(point.qps))).collect();
        parts.push(format!(
            r##"<polyline points="{}" fill="none" stroke="#1565c0" stroke-width="2"/>"##,
            path.join(" ")
        ));
        for point in points {
            parts.push(format!(
                r##"<circle cx="{:.1}" cy="{:.1}" r="3.5" fill="#1565c0"/>"##,
                x(point.recall),
                y(point.qps)
            ));
            parts.push(label(x(point.recall) + 5.0, y(point.qps) - 6.0, "start", &point.effort.to_string()));
        }
        parts.join("\n") + "\n</svg>\n"
    }
}
