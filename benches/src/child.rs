//! Runs a hidden subcommand of this program in a process of its own, so that its CPU time is its own.

use std::io::{BufRead, BufReader};
use std::process::{self, Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;

/// A child process, ended when this is dropped.
pub struct Child(process::Child);

impl Child {
    /// Starts this program with `args` and waits for the one line of JSON that it answers with.
    pub fn ask<Answer: DeserializeOwned>(args: &[&str]) -> Result<(Self, Answer)> {
        Self::ask_of(Command::new(std::env::current_exe()?).args(args))
    }

    /// The same, for any program.
    pub fn ask_of<Answer: DeserializeOwned>(command: &mut Command) -> Result<(Self, Answer)> {
        let mut child = Self(command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?);
        let mut line = String::new();
        BufReader::new(child.0.stdout.as_mut().context("the child has no output")?).read_line(&mut line)?;
        ensure!(!line.is_empty(), "the child process ended without an answer");
        let answer = serde_json::from_str(&line).with_context(|| format!("the child answered {line:?}"))?;
        Ok((child, answer))
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        // Either fails only when the child is already gone.
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
