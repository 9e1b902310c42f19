use shardstore::{ProtectOptions, ProtectReport};

use crate::context::Context;
use crate::failure::Outcome;
use crate::page::Page;
use crate::units::{count, share, size};

/// Keep parity, from which damaged packs and revisions heal with no second copy
///
/// What is stored already is read and given parity too, while commits go on. If that is
/// interrupted, run it again. Without --parity, this only says what has parity.
#[derive(clap::Args)]
pub struct Args {
    /// How much parity to keep for each pack, such as 2%; 0 deletes all parity
    #[arg(long, value_name = "PERCENT", value_parser = parse_percent)]
    parity: Option<f64>,

    /// Leave what is stored already as it is
    #[arg(long, requires = "parity")]
    new_only: bool,
}

fn parse_percent(text: &str) -> Result<f64, &'static str> {
    let percent = text.trim().trim_end_matches('%').trim().parse::<f64>().ok();
    let percent = percent.filter(|it| *it == 0.0 || (0.1..=100.0).contains(it));
    // Rounding keeps the error of the division out of the store's config.
    let share = percent.map(|it| (it * 1e4).round() / 1e6);
    share.ok_or("it must be from 0.1% to 100%, or 0 for none")
}

impl Args {
    pub fn run(self, context: &Context) -> Outcome {
        let mut options = ProtectOptions::default();
        (options.parity, options.new_only) = (self.parity, self.new_only);
        let report = context.store()?.protect(&options)?;
        context.print_verdict(report.ok, &report, |page| describe(page, &report))
    }
}

fn describe(page: &mut Page, report: &ProtectReport) {
    if report.parity == 0.0 {
        return page.line("The store keeps no parity. `shardstore protect --parity 2%` begins to.");
    }
    let percent = (report.parity * 1e6).round() / 1e4;
    page.line(format!("Each new pack gets {percent}% of parity."));
    report.damaged_objects.iter().for_each(|object| page.line(format!("damaged: {object}")));
    if report.protected_objects > 0 {
        page.line(format!(
            "Parity covers {} and takes {}, {} of what is stored.",
            count(report.protected_objects, "object"),
            size(report.parity_bytes),
            share(report.parity_bytes, report.stored_bytes)
        ));
    }
    if report.unprotected_objects > 0 {
        let objects = count(report.unprotected_objects, "object");
        page.line(match report.ok {
            true => {
                format!("It lacks {objects}; `shardstore protect --parity {percent}%` adds it.")
            }
            false => format!("It lacks {objects}; run `shardstore repair`."),
        });
    }
}
