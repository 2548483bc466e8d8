//! Supervision, the pipeline, the settings and the commands.
