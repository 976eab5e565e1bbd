//! The kernel lock itself, between two real processes. Loom's races assume that it excludes.

use std::io::{self, BufRead, BufReader};
use std::process::Stdio;

use crate::backend::{ChildRun, Reply};
use crate::case::Case;
use crate::child::{WorkKind, replies};
use crate::context::Context;
use crate::judge::Judge;
use crate::layout::Layout;
use crate::mount::Mount;
use crate::report::Property;
use crate::suites::tally::Tally;
use crate::violation::Stop;

/// One process stops inside the lock. A second, which sees no lease, must not get in until the first has gone.
pub(crate) fn two_real_processes<L: Layout>(
    case: &Case<L>,
    context: &Context,
    tally: &mut Tally,
) -> Result<(), Stop> {
    let start = Judge::new(case, context)?.start;
    let mount = Mount::folder(&start, &std::env::temp_dir()).map_err(Stop::unable)?;
    let mut child_run = ChildRun::new(case, &mount, &case.numbers());
    child_run.contends = true;
    let child = context.child(WorkKind::Operations, &child_run)?;
    let another_gets_in = || {
        let output = child.command().stdin(Stdio::null()).output();
        says_it_holds(&output.map_err(Stop::unable)?.stdout)
    };

    let mut command = child.command();
    command.stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut holder = command.spawn().map_err(Stop::unable)?;
    let mut said = BufReader::new(holder.stdout.take().expect("it was piped")).split(b'\n');
    let is_holding = |line: io::Result<Vec<u8>>| {
        line.is_ok_and(|line| says_it_holds(&[&line[..], b"\n"].concat()).unwrap_or(false))
    };
    let beside_the_holder = said.any(is_holding).then(another_gets_in);
    holder
        .kill()
        .and_then(|()| holder.wait())
        .map_err(Stop::unable)?;
    context.go_on()?;

    let Some(beside_the_holder) = beside_the_holder else {
        return Err(Stop::unable("a child process never came to take a lease"));
    };
    let broken = |why| Err(Property::Kept.broken(why).after(&case.ops));
    if beside_the_holder? {
        return broken("two real processes hold the kernel lock at once");
    }
    if !another_gets_in()? {
        return broken("the kernel lock outlives a holder that was killed");
    }
    tally.cases.push(case.digest());
    Ok(())
}

fn says_it_holds(output: &[u8]) -> Result<bool, Stop> {
    Ok(replies(output)?
        .iter()
        .any(|reply| matches!(reply, Reply::Holding)))
}
