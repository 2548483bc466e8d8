//! Another process, whose CPU time and memory are read from Linux's `/proc`.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, ExitCode, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;

use super::{KEY, Origin, SECRET, Sum};
use crate::race::Common;

/// The arguments of `moorline run` or `moorline watch`, which Moorline reads for itself.
#[derive(clap::Args)]
pub struct ProgramArguments {
    #[arg(allow_hyphen_values = true)]
    _arguments: Vec<String>,
}

/// Does just what the `moorline` command does, so that one build serves every benchmark.
pub fn as_moorline() -> Result<()> {
    ensure!(moorline::cli::main() == ExitCode::SUCCESS, "moorline failed");
    Ok(())
}

/// It is ended when this is dropped.
pub struct Program {
    child: Child,
    output: BufReader<ChildStdout>,
    line: String,
}

impl Program {
    pub fn start(command: &mut Command) -> Result<Program> {
        let started = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut child = started.with_context(|| format!("cannot start {:?}", command.get_program()))?;
        let output = BufReader::with_capacity(1 << 16, child.stdout.take().context("it has no output")?);
        Ok(Program { child, output, line: String::new() })
    }

    /// A subcommand of this program, in a folder that has the settings.
    pub fn ours(folder: &Path, arguments: impl IntoIterator<Item = impl Into<OsString>>) -> Result<Program> {
        let mut command = Command::new(std::env::current_exe()?);
        command.args(arguments.into_iter().map(Into::into)).current_dir(folder).env("RUST_LOG", "warn");
        Program::start(&mut command)
    }

    /// One of the jobs of `with_ccxt.py`.
    pub fn ccxt(options: &Common, origin: &Origin, job: &str, marks: &[usize]) -> Result<Program> {
        let mut command = Command::new(&options.python);
        command.args(["-c", include_str!("with_ccxt.py"), job, &origin.address.to_string(), KEY, SECRET]);
        Program::start(command.args(marks.iter().map(usize::to_string)))
    }

    pub fn tell(&mut self, line: impl std::fmt::Display) -> Result<()> {
        let input = self.child.stdin.as_mut().context("it has no input")?;
        Ok(input.write_all(format!("{line}\n").as_bytes())?)
    }

    /// Its next line, which is JSON.
    pub fn hear<T: DeserializeOwned>(&mut self) -> Result<T> {
        self.line.clear();
        ensure!(self.output.read_line(&mut self.line)? > 0, "a program has ended early");
        serde_json::from_str(&self.line).with_context(|| format!("a program said {:?}", self.line))
    }

    /// Waits for it to say what it has received, which must be all that was sent.
    pub fn confirm(&mut self, origin: &Origin) -> Result<()> {
        let (received, sent): (Sum, _) = (self.hear()?, origin.sent());
        ensure!(received == sent, "{sent:?} was sent, and {received:?} received");
        Ok(())
    }

    /// Each thread's time on a core, in nanoseconds.
    fn threads(&self) -> Result<HashMap<OsString, u64>> {
        let threads = fs::read_dir(format!("/proc/{}/task", self.child.id())).context("this needs Linux")?;
        let time = |thread: fs::DirEntry| {
            let figures = fs::read_to_string(thread.path().join("schedstat")).ok()?;
            Some((thread.file_name(), figures.split(' ').next()?.parse().ok()?))
        };
        Ok(threads.flatten().filter_map(time).collect())
    }

    /// The CPU time, its own and the kernel's for it, that it takes while `work` runs.
    pub fn cpu_during(&mut self, work: impl FnOnce(&mut Program) -> Result<()>) -> Result<Duration> {
        let before = self.threads()?;
        work(self)?;
        // A thread's figure is brought up to date when it leaves its core.
        std::thread::sleep(Duration::from_millis(10));
        let spent = self.threads()?.into_iter().map(|(id, after)| after - before.get(&id).unwrap_or(&0));
        Ok(Duration::from_nanos(spent.sum()))
    }

    /// With the pages of its code, which for Moorline are those of this program, peers and all.
    pub fn resident_mb(&self) -> Result<f64> {
        self.megabytes("VmRSS:")
    }

    /// Without the pages of files, which processes share and the system can take back.
    pub fn private_mb(&self) -> Result<f64> {
        self.megabytes("RssAnon:")
    }

    fn megabytes(&self, label: &str) -> Result<f64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.child.id()))?;
        let line = status.lines().find_map(|line| line.strip_prefix(label)).context("it has ended")?;
        Ok(line.trim_end_matches("kB").trim().parse::<f64>()? * 1024.0 / 1e6)
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        // Either fails only when it is already gone.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
