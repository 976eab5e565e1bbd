//! Fixed cases: checks that a layout writes out in full, for what no random case or model reaches: files of real
//! size, other programs' files and leases, access rights.

use std::io;

use crash_replay::Image;

use crate::context::Context;
use crate::env::Env;
use crate::error::Result;
use crate::mount::Mount;
use crate::report::{Profile, Property, Suite};
use crate::violation::Stop;

/// One fixed case on real files, which states its own outcome.
#[derive(Clone, Copy)]
pub struct FixedCase {
    /// The name of its check.
    pub name: &'static str,
    /// The suite that it counts towards.
    pub suite: Suite,
    /// Runs it in the empty folder [`Env::path`]. An `io::Error` means that the case could not be set up.
    /// Any other error is a violation.
    pub run: fn(&Env, Profile) -> Result<()>,
}

impl FixedCase {
    pub(crate) fn try_once(&self, profile: Profile, context: &Context) -> Result<(), Stop> {
        let mount =
            Mount::folder(&Image::default(), &std::env::temp_dir()).map_err(Stop::unable)?;
        std::fs::create_dir(mount.root()).map_err(Stop::unable)?;
        (self.run)(&context.env(&mount), profile).map_err(|error| {
            if error.is::<io::Error>() {
                Stop::unable(error)
            } else {
                Property::Kept.broken(error).after([self.name])
            }
        })
    }
}
