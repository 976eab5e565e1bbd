//! Seeing each store into a shared mapping of the data, in its true order.
//!
//! We make such a mapping read-only behind the program's back, so each store stops its task with `SIGSEGV`. We then
//! open the page, run that one instruction, close the page, and record what changed.
//!
//! - The kernel, too, may write into the mapping, as for `read`. That fails with `EFAULT`, so the tasks that have such
//!   a mapping are *watched* at every call, and one that fails so is made again with the mapping open.
//! - Past a limit, mappings are left open. [`Mappings`] then finds the stores, and names their file as unordered.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use libc::{PROT_READ, PROT_WRITE};
use nix::unistd::Pid;

use super::arch::{CALL_INSTRUCTION, Registers, StringStore};
use super::builder::TraceBuilder;
use super::mappings::{Mappings, Region, host_page_bytes};
use super::ptrace;
use super::puppet::Puppet;
use super::tracee::Tracee;
use crate::recording::ORDERED_STORES_MAX;
use crate::{Ino, NoVerdict};

/// No instruction stores more at once. A wider change is partly the work of another thread.
const STORE_BYTES_MAX: u64 = 64;

#[derive(Default)]
pub struct Stores {
    count: usize,
    watched: BTreeSet<Pid>,
    /// The registers with which each watched task began its current call.
    calls: BTreeMap<Pid, Registers>,
    /// What each task is to do at the stop that we have asked of it.
    chores: BTreeMap<Pid, Chore>,
    /// The tasks whose mappings are open for the length of their current call.
    retrying: BTreeSet<Pid>,
    /// The stores at which tasks are stopped.
    trapped: BTreeMap<Pid, Store>,
    /// What the program has itself made read-only. A store there is its own fault.
    read_only: Vec<(Ino, Range<u64>)>,
    /// The instructions with which tasks have mapped files.
    call_sites: Vec<u64>,
}

enum Chore {
    Close,
    /// Open the mappings, and make again the call that began with these registers.
    Retry(Box<Registers>),
}

struct Store {
    address: u64,
    /// The mapping that holds it.
    region: Region,
}

impl Stores {
    /// Whether the task must stop at the start and the end of every call.
    pub fn watches(&self, task: Pid) -> bool {
        self.watched.contains(&task)
    }

    pub fn note_child(&mut self, parent: Pid, child: Pid) {
        if self.watches(parent) {
            self.watched.insert(child);
        }
    }

    /// The task has ended, or has left its program for another.
    pub fn forget(&mut self, task: Pid) {
        self.watched.remove(&task);
        self.calls.remove(&task);
        self.chores.remove(&task);
        self.retrying.remove(&task);
        self.trapped.remove(&task);
    }

    /// The file into which the task is about to store, if that is why it is stopped.
    pub fn file_of(&self, task: Pid) -> Option<Ino> {
        Some(self.trapped.get(&task)?.region.ino)
    }

    /// The task has just mapped a file of the data at `address`, or made such a mapping writable.
    pub fn note_mapping(
        &mut self,
        tracee: Tracee,
        address: Option<u64>,
        mappings: &Mappings,
    ) -> io::Result<()> {
        let mut has_writable = false;
        for region in mappings.regions(tracee)? {
            if region.is_writable() {
                has_writable |= mappings.is_trapped(region.ino);
                let Range { start, end } = region.addresses;
                let overlaps = |it: &Range<u64>| it.start < end && start < it.end;
                self.read_only
                    .retain(|(ino, addresses)| *ino != region.ino || !overlaps(addresses));
            } else if let Some(start) = address.filter(|it| region.addresses.contains(it)) {
                self.read_only
                    .push((region.ino, start..region.addresses.end));
            }
        }
        if has_writable && self.count < ORDERED_STORES_MAX {
            let site = call_site(&Registers::read(tracee.0)?);
            if !self.call_sites.contains(&site) {
                self.call_sites.push(site);
            }
            self.ask(tracee.0, Chore::Close);
        }
        Ok(())
    }

    /// On arm64 the registers cannot be saved at a call, so a chore waits for a signal.
    fn ask(&mut self, task: Pid, chore: Chore) {
        self.chores.insert(task, chore);
        ptrace::interrupt(task);
    }

    /// A watched task begins a call.
    pub fn call_starts(&mut self, task: Pid) -> io::Result<()> {
        self.calls.insert(task, Registers::read(task)?);
        Ok(())
    }

    /// A call of a watched task returns.
    pub fn call_returns(
        &mut self,
        task: Pid,
        mappings: &mut Mappings,
        builder: &mut TraceBuilder,
    ) -> Result<(), NoVerdict> {
        let Some(call) = self.calls.remove(&task) else {
            return Ok(());
        };
        let result = Registers::read(task)?.result();
        let [start, length, protection, ..] = call.arguments();
        if self.retrying.remove(&task) {
            mappings.collect_as_writes(builder)?;
            self.ask(task, Chore::Close);
        } else if result == -i64::from(libc::EFAULT) {
            self.ask(task, Chore::Retry(Box::new(call)));
        } else if call.number() == libc::SYS_mprotect && protection as i32 == PROT_READ {
            let addresses = start..start.saturating_add(length);
            for region in mappings.regions(Tracee(task))? {
                let part = region.part(&addresses);
                self.read_only.extend(part.map(|it| (it.ino, it.addresses)));
            }
        }
        Ok(())
    }

    /// The task is stopped at `SIGSTOP`, which we may have sent for a chore.
    pub fn do_chore(&mut self, task: Pid, mappings: &Mappings) -> io::Result<()> {
        let Some(chore) = self.chores.remove(&task) else {
            return Ok(());
        };
        let puppet = Puppet::take(task, &self.call_sites)?;
        let mut regions = mappings.regions(Tracee(task))?;
        regions.retain(|region| mappings.is_trapped(region.ino));
        match chore {
            Chore::Close => {
                self.watched.insert(task);
                self.watched.extend(puppet.siblings());
                for region in regions.iter().filter(|it| it.is_writable()) {
                    puppet.protect(&region.addresses, region.protection & !PROT_WRITE)?;
                }
            }
            Chore::Retry(call) => {
                let mut has_opened = false;
                for region in &regions {
                    if !region.is_writable() && self.may_store(region, region.addresses.start) {
                        has_opened |= open(&puppet, region)?;
                    }
                }
                if has_opened {
                    let now = Registers::read(task)?;
                    now.about_to_call(call_site(&call), call.number(), call.arguments())
                        .write(task)?;
                    // Another thread could store meanwhile, so then the mappings stay open.
                    self.retrying
                        .extend(puppet.siblings().is_empty().then_some(task));
                }
            }
        }
        Ok(())
    }

    /// Whether the program believes that it may store there.
    fn may_store(&self, region: &Region, address: u64) -> bool {
        let mut read_only = self.read_only.iter();
        region.protection & PROT_READ != 0
            && !read_only.any(|(ino, addresses)| *ino == region.ino && addresses.contains(&address))
    }

    /// The store that has raised the task's `SIGSEGV`, if it is our doing.
    fn faulting_store(&self, task: Pid, mappings: &Mappings) -> io::Result<Option<Store>> {
        let Some(address) = ptrace::denied_address(task)? else {
            return Ok(None);
        };
        let is_ours = |region: &Region| {
            region.addresses.contains(&address)
                && mappings.is_trapped(region.ino)
                && self.may_store(region, address)
        };
        let region = mappings.regions(Tracee(task))?.into_iter().find(is_ours);
        Ok(region.map(|region| Store { address, region }))
    }

    /// The task is stopped at `SIGSEGV`. Tells whether that is for a store, which is then to be [made](Self::make).
    pub fn trap(&mut self, task: Pid, mappings: &Mappings) -> io::Result<bool> {
        if self.call_sites.is_empty() {
            return Ok(false);
        }
        let Some(store) = self.faulting_store(task, mappings)? else {
            return Ok(false);
        };
        self.watched.insert(task);
        self.trapped.insert(task, store);
        Ok(true)
    }

    /// Makes and records the store at which the task is stopped. Gives the signal with which it is to go on, or 0.
    pub fn make(
        &mut self,
        task: Pid,
        mappings: &mut Mappings,
        builder: &mut TraceBuilder,
    ) -> Result<i32, NoVerdict> {
        let store = self.trapped.remove(&task).expect("it is trapped");
        self.count += 1;
        if self.count > ORDERED_STORES_MAX {
            let has_opened = open(&Puppet::take(task, &self.call_sites)?, &store.region)?;
            return Ok(if has_opened { 0 } else { libc::SIGSEGV });
        }
        if let Some(bytes) = copy_string(task, &store, mappings)? {
            mappings.collect_store(store.region.ino, bytes, u64::MAX, builder)?;
            return Ok(0);
        }

        let puppet = Puppet::take(task, &self.call_sites)?;
        puppet.halt_siblings();
        // One instruction can reach across the edge of a page, and then faults again.
        let mut opened: Vec<Region> = Vec::new();
        let mut next = Some(store);
        let mut signal = None;
        while let Some(page) = next.take().map(Store::page) {
            if opened.contains(&page) || !open(&puppet, &page)? {
                signal = Some(libc::SIGSEGV);
                break;
            }
            opened.push(page);
            signal = puppet.step()?;
            if signal == Some(libc::SIGSEGV) {
                next = self.faulting_store(task, mappings)?;
            }
        }
        for page in &opened {
            puppet.protect(&page.addresses, page.protection & !PROT_WRITE)?;
        }
        opened.sort_by_key(|page| (page.ino, page.offset));
        let are_adjacent =
            |one: &Region, next: &Region| one.ino == next.ino && one.bytes().end == next.offset;
        for pages in opened.chunk_by(are_adjacent) {
            let bytes = pages[0].offset..pages[pages.len() - 1].bytes().end;
            mappings.collect_store(pages[0].ino, bytes, STORE_BYTES_MAX, builder)?;
        }
        Ok(signal.unwrap_or(0))
    }
}

impl Store {
    fn page(self) -> Region {
        let start = self.address - self.address % host_page_bytes();
        let page = self.region.part(&(start..start + host_page_bytes()));
        page.expect("the region holds the address")
    }
}

fn open(puppet: &Puppet, region: &Region) -> io::Result<bool> {
    puppet.protect(&region.addresses, region.protection | PROT_WRITE)
}

/// The instruction that made the call at which these registers were read.
fn call_site(registers: &Registers) -> u64 {
    registers.instruction_pointer() - CALL_INSTRUCTION.len() as u64
}

/// `memcpy` and `memset` use an instruction that would take one step for each byte, so we do a part of its work
/// ourselves. A kill can stop it anywhere, so no part is all of it. Gives the bytes of the file that were stored.
fn copy_string(task: Pid, store: &Store, mappings: &Mappings) -> io::Result<Option<Range<u64>>> {
    let tracee = Tracee(task);
    let mut registers = Registers::read(task)?;
    let Some(string) = StringStore::at(tracee, &registers) else {
        return Ok(None);
    };
    let to_page_edge = host_page_bytes() - string.destination % host_page_bytes();
    let length = to_page_edge.min(string.length().div_ceil(2));
    let addresses = string.destination..string.destination + length;
    let Some(part) = store.region.part(&addresses) else {
        return Ok(None);
    };
    let file = mappings.writable_file(part.ino);
    let fits = |file: &std::fs::File| file.metadata().is_ok_and(|it| it.len() >= part.bytes().end);
    let Some((file, bytes)) = file.ok().filter(fits).zip(string.head(tracee, length)) else {
        return Ok(None);
    };
    file.write_all_at(&bytes, part.offset)?;
    string.advance(&mut registers, bytes.len() as u64);
    registers.write(task)?;
    Ok(Some(part.bytes()))
}
