//! Runs the binary in a folder of its own.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::time::Duration;

use ecp_core::Index;
use serde_json::Value;
use tempfile::TempDir;

use crate::rows::{assert_mentions, verified};

pub const ECP: &str = env!("CARGO_BIN_EXE_ecp");

pub struct Shell {
    folder: TempDir,
    binary: PathBuf,
}

/// A command that has ended.
#[derive(Debug)]
pub struct Ran {
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub out: String,
    pub err: String,
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self { code: output.status.code(), out: text(output.stdout), err: text(output.stderr) }
    }
}

impl Ran {
    pub fn wait(child: Child) -> Self {
        child.wait_with_output().unwrap().into()
    }

    #[track_caller]
    pub fn ok(self) -> Self {
        assert_eq!(self.code, Some(0), "{}", self.err);
        self
    }

    #[track_caller]
    pub fn fails(self, code: i32, pieces: &[&str]) {
        assert_eq!((self.code, &*self.out), (Some(code), ""), "{}", self.err);
        assert_mentions(self.err, pieces);
    }

    /// Each value on stdout.
    #[track_caller]
    pub fn json(self) -> Vec<Value> {
        serde_json::Deserializer::from_str(&self.ok().out).into_iter().map(Result::unwrap).collect()
    }
}

impl Shell {
    pub fn new() -> Self {
        Self { folder: TempDir::new().unwrap(), binary: ECP.into() }
    }

    /// Runs a fresh copy of the binary, as an installer leaves it. Linux may keep more of that in memory.
    #[cfg(target_os = "linux")]
    pub fn installed() -> Self {
        let shell = Self::new();
        // Another process copies it, since a file cannot be run while a fork of this one has it open for writing.
        shell.script("mkdir bin; cp \"$(command -v ecp)\" bin/ecp").ok();
        Self { binary: shell.path("bin/ecp"), ..shell }
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), bytes).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    /// Opens an index that passes verification.
    #[track_caller]
    pub fn index(&self, name: &str) -> Index {
        verified(self.path(name))
    }

    fn program(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.folder.path()).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command.env_remove("RUST_LOG");
        command
    }

    /// `ecp` with these arguments, split at spaces.
    pub fn command(&self, args: &str) -> Command {
        let mut command = self.program(&self.binary);
        command.args(args.split_whitespace());
        command
    }

    pub fn start(&self, args: &str) -> Child {
        self.command(args).spawn().unwrap()
    }

    pub fn run(&self, args: &str) -> Ran {
        Ran::wait(self.start(args))
    }

    /// Each job that `ecp --help` names, with its commands.
    pub fn jobs(&self) -> Vec<(String, Vec<String>)> {
        let overview = self.run("--help").ok().out;
        let sections = overview.split("\n\n").skip_while(|section| !section.starts_with("Usage:")).skip(1);
        let job = |section: &str| {
            let (heading, lines) = section.split_once(":\n").unwrap();
            let names = lines.lines().map(|line| line.split_whitespace().next().unwrap().to_owned());
            (heading.to_owned(), names.collect())
        };
        sections.take_while(|section| !section.starts_with("Flags of every command:")).map(job).collect()
    }

    /// The commands that `ecp --help` lists.
    pub fn commands(&self) -> Vec<String> {
        self.jobs().into_iter().flat_map(|(_, names)| names).collect()
    }

    /// Runs a bash script, in which `ecp` is the binary under test. It stops at the first failure.
    pub fn script(&self, script: &str) -> Ran {
        let path = format!("{}:{}", self.binary.parent().unwrap().display(), std::env::var("PATH").unwrap());
        self.program("bash").args(["-e", "-o", "pipefail", "-c", script]).env("PATH", path).output().unwrap().into()
    }

    /// Runs a command, and returns its peak resident memory in MiB too.
    ///
    /// A child's `ru_maxrss` includes the memory of the process that started it, so a bare interpreter starts this one.
    #[cfg(target_os = "linux")]
    pub fn measure(&self, args: &str) -> (Ran, f64) {
        const REPORT: &str = "import os, sys
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
sys.stderr.write(f' {usage.ru_maxrss}')
sys.exit(os.waitstatus_to_exitcode(status))";
        let mut python = self.program(std::env::var_os("PYTHON").unwrap_or("python3".into()));
        python.args(["-I", "-S", "-c", REPORT]).arg(&self.binary).args(args.split_whitespace());
        let ran = Ran::from(python.output().unwrap());
        let (err, kib) = ran.err.rsplit_once(' ').unwrap();
        (Ran { err: err.to_owned(), ..ran }, kib.parse::<f64>().unwrap() / 1024.0)
    }

    /// Waits until the child has made a file, or has ended.
    pub fn await_file(&self, child: &mut Child, name: &str) {
        while !self.path(name).exists() && child.try_wait().unwrap().is_none() {
            std::thread::sleep(Duration::from_micros(200));
        }
    }
}
