//! `ecp stage`.

use std::path::PathBuf;

use ecp_core::{Plan, TrainStep};
use serde_json::{Value, json};

use crate::args::named;
use crate::failure::Outcome;
use crate::render;
use crate::session::Session;
use crate::summary;

/// Run a build's stages as tasks, on machines that share a folder or a bucket
#[derive(clap::Args)]
#[command(after_help = "\
Each stage, and each step of train, must end for every part before the next begins. Tasks can be retried.

Examples:
  ecp stage plan --input 'shards/*.npy' --output big.ecp --parts 32
  ecp stage train big.ecp --step sample --part 0      (then route, then branch)
  ecp stage encode big.ecp --part 0
  ecp stage merge big.ecp --part 0
  ecp stage commit big.ecp
  ecp stage plan --input s3://corpus/shards --output s3://indexes/big.ecp --parts 32")]
pub(crate) struct Args {
    #[command(subcommand)]
    round: Round,
}

#[derive(clap::Subcommand)]
enum Round {
    /// Check the input, store its ids, and cut it into parts. Prints {"plan":FOLDER,"parts":N}
    Plan {
        /// Tasks in each stage. There are fewer if the input has fewer chunks
        #[arg(long, value_name = "N", default_value_t = 1)]
        parts: usize,
        #[command(flatten)]
        build: Box<super::build::Args>,
    },
    /// Train the tree
    Train {
        #[command(flatten)]
        task: TaskArgs,
        /// The round to run [default: each in turn]
        #[arg(long, value_parser = named::<TrainStep>(&["sample", "route", "branch"]))]
        step: Option<TrainStep>,
    },
    /// Copy and code a part's rows
    Encode(TaskArgs),
    /// Join the parts' codes, for a share of the leaves
    Merge(TaskArgs),
    /// Calibrate and publish the index
    Commit {
        /// The folder or the s3:// URL of the planned index
        plan: PathBuf,
    },
}

#[derive(clap::Args)]
struct TaskArgs {
    /// The folder or the s3:// URL of the planned index
    plan: PathBuf,
    /// The part to run, counted from 0 [default: each in turn]
    #[arg(long, value_name = "I")]
    part: Option<usize>,
}

impl TaskArgs {
    fn run(
        &self,
        what: &str,
        session: &Session,
        work: impl Fn(&Plan, usize) -> ecp_core::Result<()>,
    ) -> Outcome<Value> {
        let plan = Plan::open(&self.plan)?;
        self.part.map_or(0..=plan.parts() - 1, |part| part..=part).try_for_each(|part| work(&plan, part))?;
        let which = self.part.map_or("every part".to_owned(), |part| format!("part {part}"));
        session.summary(&format!("{what}: finished {which}"));
        Ok(json!({"plan": self.plan.to_string_lossy(), "parts": plan.parts(), "part": self.part}))
    }
}

pub(super) fn run(args: &Args, session: &Session) -> Outcome {
    let resources = session.resources();
    match &args.round {
        Round::Plan { parts, build } => {
            let output = build.output();
            let source = build.input.open(&output, None, session)?;
            let plan =
                build.index.builder(session)?.plan(build.input.with_columns(&source, session)?, &output, *parts)?;
            let facts = json!({"plan": output.to_string_lossy(), "parts": plan.parts()});
            match session.reports_json() {
                true => session.print_json(facts),
                false => render::print(&format!("{}\n", ecp_core::printable_json(&facts.to_string()))),
            }
        }
        Round::Train { task, step } => {
            let steps = step.as_ref().map_or(TrainStep::ALL, std::slice::from_ref);
            let run =
                |_, step: &TrainStep| task.run(step.name(), session, |plan, part| plan.train(*step, part, &resources));
            let facts = steps.iter().try_fold(Value::Null, run)?;
            session.print_json(summary::joined(facts, json!({"step": step.map(TrainStep::name)})))
        }
        Round::Encode(task) => {
            session.print_json(task.run("encode", session, |plan, part| plan.encode(part, &resources))?)
        }
        Round::Merge(task) => {
            session.print_json(task.run("merge", session, |plan, part| plan.merge(part, &resources))?)
        }
        Round::Commit { plan } => summary::built(plan, &Plan::open(plan)?.commit(&resources)?, session),
    }
}
