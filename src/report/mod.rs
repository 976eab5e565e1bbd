//! The result of `crashgate check`. It is rendered with the same pages as the gate's.

mod program;

pub(crate) use crashgate_gate::report::text::counted;
pub(crate) use crashgate_gate::report::{junit, page, text, write_renderings};

pub(crate) use self::program::{Checked, ProgramReport, not_checked, project_at};
