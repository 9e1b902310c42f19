use shardstore::{ProtectOptions, ProtectReport};

use crate::context::Context;
use crate::failure::Outcome;
use crate::hints::Hints;
use crate::page::Page;
use crate::units::{count, share, size};

/// Add parity data, so that the store can recover from bad sectors
///
/// Parity is extra data from which damaged bytes can be reconstructed. It does not replace a
/// backup, because it cannot recover a lost disk. Once it is turned on, every commit writes it.
///
/// This command also adds parity to what is already stored. Other commands can run meanwhile, and
/// if it is interrupted you can run it again. Without --parity, it only reports how much is
/// protected.
#[derive(clap::Args)]
#[command(after_long_help = "Examples:
  shardstore protect --parity 2%")]
pub struct Args {
    /// How much extra space to spend on parity, such as 2%; 0 turns it off and deletes it
    #[arg(long, value_name = "PERCENT", value_parser = parse_percent)]
    parity: Option<f64>,

    /// Protect only the data that is stored from now on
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
        context.print_verdict(report.ok, &report, |page| describe(page, context.hints(), &report))
    }
}

fn describe(page: &mut Page, hints: Hints, report: &ProtectReport) {
    if report.parity == 0.0 {
        let protect = hints.command(&["protect", "--parity", "2%"]);
        return page.line(format!("The store keeps no parity. To turn it on, run {protect}."));
    }
    let percent = (report.parity * 1e6).round() / 1e4;
    page.line(format!("New data is stored with {percent}% of parity."));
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
        let command = match report.ok {
            true => hints.command(&["protect", "--parity", &format!("{percent}%")]),
            false => hints.command(&["repair"]),
        };
        page.line(format!("Parity is missing for {objects}; run {command}."));
    }
}
