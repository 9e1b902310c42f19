use crate::context::Context;
use crate::failure::{Failure, Outcome};

#[derive(clap::Args)]
pub struct Args {}

impl Args {
    pub fn run(self, _context: &Context) -> Outcome {
        Err(Failure::usage("this command is not built yet"))
    }
}
