//! How each processor lays out its stacks and its threads. Its registers are read in `record::arch`.

use gimli::{Register, Vendor};

pub struct Abi {
    // As the unwind rules number them.
    pub stack_pointer: Register,
    pub frame_pointer: Register,
    pub return_address: Register,
    /// Whose extensions the unwind rules may use.
    pub vendor: Vendor,
    /// Whether the saved frame pointer and return address end a frame, and so tell the caller's stack pointer.
    pub frame_record_is_last: bool,
    /// How far below the thread pointer the address that `pthread_self` returns may lie.
    pub thread_offset_max: u64,
}

#[cfg(target_arch = "x86_64")]
pub const ABI: Abi = Abi {
    stack_pointer: gimli::X86_64::RSP,
    frame_pointer: gimli::X86_64::RBP,
    return_address: gimli::X86_64::RA,
    vendor: Vendor::Default,
    frame_record_is_last: true,
    thread_offset_max: 0,
};

#[cfg(target_arch = "aarch64")]
pub const ABI: Abi = Abi {
    stack_pointer: gimli::AArch64::SP,
    frame_pointer: gimli::AArch64::X29,
    return_address: gimli::AArch64::X30,
    vendor: Vendor::AArch64,
    frame_record_is_last: false,
    // The C library's record of a thread ends at the pointer. Its size varies with the library, and is about 2 KiB
    // in glibc. Two such records have a whole stack between them.
    thread_offset_max: 4096,
};
