//! An executable or a shared library: its unwind rules, its symbols and its debug information.
//!
//! Each section is read when it is first needed. The file is never mapped, since a program that cut it short
//! would then kill us.

use std::fs::File;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock, Mutex, OnceLock, Weak};

use foldhash::HashMap;
use gimli::{
    BaseAddresses, CfaRule, EhFrame, EhFrameHdr, EndianArcSlice, LittleEndian, Register,
    RegisterRule, SectionId, UnwindContext, UnwindSection,
};
use object::elf::Sym64;
use object::read::elf::ElfFile64;
use object::{
    CompressedFileRange, CompressionFormat, Object, ObjectSection, ObjectSegment, ReadCache,
};

use super::arch::ABI;
use super::frame::Frame;

const SECTION_BYTES_MAX: u64 = 2 << 30;
/// Each table of symbols, with that of its names.
const SYMBOL_TABLES: [[&str; 2]; 2] = [[".dynsym", ".dynstr"], [".symtab", ".strtab"]];

type Reader = EndianArcSlice<LittleEndian>;
/// The path, the length and the time of change. The device differs from one sandbox to the next.
type Identity = (PathBuf, u64, i64, i64);

/// A check records its program many times. The binaries stay here for as long as some trace refers to them.
static OPEN: LazyLock<Mutex<HashMap<Identity, Weak<Binary>>>> = LazyLock::new(Mutex::default);

pub struct Binary {
    /// As the program knows it.
    pub path: PathBuf,
    file: File,
    segments: Vec<Segment>,
    sections: HashMap<String, Section>,
    unwind_sections: OnceLock<[Arc<[u8]>; 2]>,
    symbol_tables: [OnceLock<[Arc<[u8]>; 2]>; 2],
    debug_information: OnceLock<Option<Mutex<addr2line::Context<Reader>>>>,
    rules: Mutex<HashMap<u64, Option<Rule>>>,
    frames: Mutex<HashMap<u64, Vec<Frame>>>,
}

struct Segment {
    address: u64,
    offset: u64,
    len: u64,
}

struct Section {
    address: u64,
    range: CompressedFileRange,
}

/// How to get from a frame to its caller's.
#[derive(Clone, Copy)]
pub struct Rule {
    /// The caller's stack pointer is this register plus this offset.
    pub base: (Register, i64),
    pub return_address: ReturnAddress,
    /// Where the frame pointer is saved, if it has been changed.
    pub frame_pointer: Option<i64>,
}

#[derive(Clone, Copy)]
pub enum ReturnAddress {
    /// At this offset from the caller's stack pointer.
    Saved(i64),
    /// Where the call left it, as in a function that calls no other.
    InLinkRegister,
    /// As in the outermost frame.
    Unknown,
}

impl Binary {
    /// The binary that the program knows as `path`, and that we find at `real`.
    pub fn open(path: &Path, real: &Path) -> Option<Arc<Self>> {
        let metadata = real.metadata().ok().filter(|it| it.is_file())?;
        let identity = (
            path.to_owned(),
            metadata.len(),
            metadata.mtime(),
            metadata.mtime_nsec(),
        );
        let mut open = OPEN.lock().ok()?;
        if let Some(binary) = open.get(&identity).and_then(Weak::upgrade) {
            return Some(binary);
        }
        let binary = Arc::new(Self::parse(path, File::open(real).ok()?)?);
        open.retain(|_, binary| binary.strong_count() > 0);
        open.insert(identity, Arc::downgrade(&binary));
        Some(binary)
    }

    fn parse(path: &Path, file: File) -> Option<Self> {
        let cache = ReadCache::new(file);
        let elf = ElfFile64::<object::LittleEndian, _>::parse(&cache).ok()?;
        let segments = elf.segments().map(|segment| {
            let (offset, len) = segment.file_range();
            Segment {
                address: segment.address(),
                offset,
                len,
            }
        });
        let sections = elf.sections().filter_map(|section| {
            let name = section.name().ok()?.replace(".zdebug_", ".debug_");
            let address = section.address();
            let range = section.compressed_file_range().ok()?;
            Some((name, Section { address, range }))
        });
        Some(Self {
            path: path.to_owned(),
            segments: segments.collect(),
            sections: sections.collect(),
            file: cache.into_inner(),
            unwind_sections: OnceLock::new(),
            symbol_tables: Default::default(),
            debug_information: OnceLock::new(),
            rules: Mutex::default(),
            frames: Mutex::default(),
        })
    }

    /// The address that the linker gave to the byte at this offset of the file.
    pub fn address_of(&self, offset: u64) -> Option<u64> {
        self.segments.iter().find_map(|segment| {
            let within = offset.checked_sub(segment.offset)?;
            (within < segment.len).then(|| segment.address.wrapping_add(within))
        })
    }

    /// Empty if the section is missing or cannot be read.
    fn section(&self, name: &str) -> Arc<[u8]> {
        let read = || {
            let range = self.sections.get(name)?.range;
            let fits = range.compressed_size <= self.file.metadata().ok()?.len();
            if !fits || range.uncompressed_size > SECTION_BYTES_MAX {
                return None;
            }
            let mut bytes = vec![0; range.compressed_size as usize];
            self.file.read_exact_at(&mut bytes, range.offset).ok()?;
            match range.format {
                CompressionFormat::None => Some(bytes),
                CompressionFormat::Zlib => {
                    let limit = range.uncompressed_size as usize;
                    miniz_oxide::inflate::decompress_to_vec_zlib_with_limit(&bytes, limit).ok()
                }
                _ => None,
            }
        };
        read().unwrap_or_default().into()
    }

    /// `None` if the binary has no rule for this address that we can follow.
    pub fn rule(&self, address: u64) -> Option<Rule> {
        let mut rules = self.rules.lock().ok()?;
        let rule = rules.entry(address);
        *rule.or_insert_with(|| self.find_rule(address))
    }

    fn find_rule(&self, address: u64) -> Option<Rule> {
        let names = [".eh_frame", ".eh_frame_hdr"];
        let load = || names.map(|name| self.section(name));
        let [entries, index] = self.unwind_sections.get_or_init(load);
        let start = |name: &str| self.sections.get(name).map_or(0, |it| it.address);
        let bases = BaseAddresses::default()
            .set_eh_frame(start(names[0]))
            .set_eh_frame_hdr(start(names[1]))
            .set_text(start(".text"));
        let mut entries = EhFrame::new(entries, LittleEndian);
        entries.set_vendor(ABI.vendor);
        let index = EhFrameHdr::new(index, LittleEndian).parse(&bases, 8).ok();
        let get_cie = EhFrame::cie_from_offset;
        let entry = match index.as_ref().and_then(|index| index.table()) {
            Some(table) => table.fde_for_address(&entries, &bases, address, get_cie),
            // Static binaries are often linked with no index.
            None => entries.fde_for_address(&bases, address, get_cie),
        };
        let mut context = UnwindContext::new();
        let row = entry
            .ok()?
            .unwind_info_for_address(&entries, &bases, &mut context, address)
            .ok()?;
        let CfaRule::RegisterAndOffset { register, offset } = *row.cfa() else {
            return None;
        };
        let return_address = match row.register(ABI.return_address) {
            Some(RegisterRule::Offset(offset)) => ReturnAddress::Saved(offset),
            None | Some(RegisterRule::SameValue) => ReturnAddress::InLinkRegister,
            Some(_) => ReturnAddress::Unknown,
        };
        let frame_pointer = match row.register(ABI.frame_pointer) {
            Some(RegisterRule::Offset(offset)) => Some(offset),
            _ => None,
        };
        Some(Rule {
            base: (register, offset),
            return_address,
            frame_pointer,
        })
    }

    /// The name and the address of the first symbol that `is_wanted`, given its name onwards and its extent.
    fn find_symbol(&self, is_wanted: impl Fn(&[u8], u64, u64) -> bool) -> Option<(String, u64)> {
        let endian = object::LittleEndian;
        let mut tables = self.symbol_tables.iter().zip(SYMBOL_TABLES);
        tables.find_map(|(table, sections)| {
            let [symbols, names] = table.get_or_init(|| sections.map(|it| self.section(it)));
            let symbols: &[Sym64<object::LittleEndian>] =
                object::pod::slice_from_all_bytes(symbols).ok()?;
            symbols.iter().find_map(|symbol| {
                let name = names.get(symbol.st_name.get(endian) as usize..)?;
                let address = symbol.st_value.get(endian);
                if address == 0 || !is_wanted(name, address, symbol.st_size.get(endian)) {
                    return None;
                }
                let name = name.split(|byte| *byte == 0).next()?;
                Some((String::from_utf8_lossy(name).into_owned(), address))
            })
        })
    }

    pub fn address_of_symbol(&self, wanted: &str) -> Option<u64> {
        let wanted = [wanted.as_bytes(), b"\0"].concat();
        Some(self.find_symbol(|name, _, _| name.starts_with(&wanted))?.1)
    }

    /// The functions at an address, the innermost first: several, where some were inlined.
    pub fn frames(&self, address: u64) -> Vec<Frame> {
        let Ok(mut known) = self.frames.lock() else {
            return Vec::new();
        };
        let look_up = || {
            let bare = self.bare_frame(address);
            if bare.is_rust_file_call() {
                return vec![bare];
            }
            let with_lines = self.frames_with_lines(address);
            let with_lines = with_lines.filter(|frames| !frames.is_empty());
            with_lines.unwrap_or_else(|| vec![bare])
        };
        known.entry(address).or_insert_with(look_up).clone()
    }

    fn function_at(&self, address: u64) -> Option<String> {
        let holds_it = |_: &[u8], start: u64, len: u64| address.wrapping_sub(start) < len;
        let (name, _) = self.find_symbol(holds_it)?;
        Some(addr2line::demangle_auto(name.into(), None).into_owned())
    }

    fn bare_frame(&self, address: u64) -> Frame {
        Frame {
            file: self.path.to_string_lossy().into_owned(),
            line: None,
            function: self.function_at(address),
        }
    }

    fn frames_with_lines(&self, address: u64) -> Option<Vec<Frame>> {
        let context = self.debug_information.get_or_init(|| self.load_dwarf());
        let context = context.as_ref()?.lock().ok()?;
        let mut found = context.find_frames(address).skip_all_loads().ok()?;
        let mut frames = Vec::new();
        while let Some(frame) = found.next().ok()? {
            let place = frame.location.and_then(|it| it.file.zip(it.line));
            let Some((file, line)) = place else {
                continue;
            };
            let name = frame.function.as_ref().and_then(|it| it.demangle().ok());
            frames.push(Frame {
                file: file.into(),
                line: Some(line),
                function: name.map(String::from).or_else(|| self.function_at(address)),
            });
        }
        Some(frames)
    }

    fn load_dwarf(&self) -> Option<Mutex<addr2line::Context<Reader>>> {
        let load = |id: SectionId| {
            let bytes = match id {
                // These are large, and tell only of variables and macros.
                SectionId::DebugLoc
                | SectionId::DebugLocLists
                | SectionId::DebugMacinfo
                | SectionId::DebugMacro => Arc::default(),
                _ => self.section(id.name()),
            };
            Ok::<_, gimli::Error>(Reader::new(bytes, LittleEndian))
        };
        let dwarf = gimli::Dwarf::load(load).ok()?;
        addr2line::Context::from_dwarf(dwarf).ok().map(Mutex::new)
    }
}
