//! An addon that lets Node fork. `build.rs` compiles this file by itself, with no library, so that any Node can load it.
#![no_std]

use core::ffi::{CStr, c_char, c_int, c_ulong, c_void};
use core::ptr::{null, null_mut};

type Handle = *mut c_void;
type Callback = unsafe extern "C" fn(Handle, Handle) -> Handle;

const ADDON: c_int = 3;
const CONTROL: c_int = 4;
const AWAIT_TRACER: u8 = b't';
const NO_DESCRIPTOR: c_int = c_int::MAX;
const EINTR: c_int = 4;
const EINVAL: c_int = 22;
const MADV_DOFORK: c_int = 11;
const AT_PAGESZ: c_ulong = 6;
const AT_SYSINFO_EHDR: c_ulong = 33;
const ADDRESSES_END: usize = 1 << 52;

// Node and its C library supply all of these.
unsafe extern "C" {
    fn __errno_location() -> *mut c_int;
    fn _exit(code: c_int) -> !;
    fn close(descriptor: c_int) -> c_int;
    fn fork() -> c_int;
    fn getauxval(kind: c_ulong) -> c_ulong;
    fn madvise(start: usize, length: usize, advice: c_int) -> c_int;
    fn read(descriptor: c_int, buffer: *mut u8, length: usize) -> isize;
    fn setsid() -> c_int;
    fn waitpid(process: c_int, status: *mut c_int, options: c_int) -> c_int;
    fn write(descriptor: c_int, buffer: *const c_int, length: usize) -> isize;
    fn uv_default_loop() -> Handle;
    fn uv_loop_fork(event_loop: Handle) -> c_int;
    fn uv_loop_alive(event_loop: Handle) -> c_int;
    fn uv_prepare_init(event_loop: Handle, handle: Handle) -> c_int;
    fn uv_prepare_start(handle: Handle, callback: unsafe extern "C" fn(Handle)) -> c_int;
    fn uv_ref(handle: Handle);
    fn uv_unref(handle: Handle);
    fn napi_open_handle_scope(node: Handle, scope: *mut Handle) -> c_int;
    fn napi_close_handle_scope(node: Handle, scope: Handle) -> c_int;
    fn napi_create_reference(node: Handle, value: Handle, count: u32, reference: *mut Handle) -> c_int;
    fn napi_get_reference_value(node: Handle, reference: Handle, result: *mut Handle) -> c_int;
    fn napi_make_callback(node: Handle, context: Handle, this: Handle, function: Handle, count: usize, arguments: *const Handle, result: *mut Handle) -> c_int;
    fn napi_create_function(node: Handle, name: *const c_char, length: usize, body: Callback, data: Handle, result: *mut Handle) -> c_int;
    fn napi_create_int32(node: Handle, number: c_int, result: *mut Handle) -> c_int;
    fn napi_get_cb_info(node: Handle, call: Handle, count: *mut usize, arguments: *mut Handle, this: *mut Handle, data: *mut Handle) -> c_int;
    fn napi_get_value_int32(node: Handle, value: Handle, result: *mut c_int) -> c_int;
    fn napi_set_named_property(node: Handle, object: Handle, name: *const c_char, value: Handle) -> c_int;
}

/// Room for a `uv_prepare_t`, which takes 120 bytes.
static mut BEFORE_POLL: [u64; 32] = [0; 32];
/// Node, and a reference to the function that [`end_if_idle`] calls.
static mut ON_IDLE: [Handle; 2] = [null_mut(); 2];

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // SAFETY: the call takes no pointer.
    unsafe { _exit(1) }
}

/// V8 keeps its heap from the children of a fork. Linux takes that back for all addresses up to its own pages, which
/// end with the vDSO, so a second call starts behind those.
unsafe fn let_children_inherit_all() {
    // SAFETY: this advice changes no memory.
    unsafe {
        madvise(0, ADDRESSES_END, MADV_DOFORK);
        let mut start = getauxval(AT_SYSINFO_EHDR) as usize;
        for _ in 0..16 {
            if madvise(start, ADDRESSES_END - start, MADV_DOFORK) == 0 || *__errno_location() != EINVAL {
                break;
            }
            start += getauxval(AT_PAGESZ) as usize;
        }
    }
}

/// When its loop ends, Node waits for the tasks of V8's helper threads. A copy has none, and every full collection of
/// garbage posts such a task. So this handle keeps the loop from ending, and calls the runner when nothing else would:
/// first with 0, and then with 1 if that has brought no new work.
unsafe extern "C" fn end_if_idle(handle: Handle) {
    let (mut scope, mut function, mut argument) = (null_mut(), null_mut(), null_mut());
    // SAFETY: only the main thread uses the statics. Every pointer is to a live local, or is Node's own.
    unsafe {
        let [node, on_idle] = ON_IDLE;
        uv_unref(handle);
        for is_last in [0, 1] {
            if uv_loop_alive(uv_default_loop()) == 0 {
                napi_open_handle_scope(node, &mut scope);
                napi_get_reference_value(node, on_idle, &mut function);
                napi_create_int32(node, is_last, &mut argument);
                napi_make_callback(node, null_mut(), function, function, 1, &argument, null_mut());
                napi_close_handle_scope(node, scope);
            }
        }
        uv_ref(handle);
    }
}

/// Makes a copy of the process for each request, and reports how it ended. Only the copies return, with their id.
/// The argument is the function for [`end_if_idle`].
unsafe extern "C" fn serve(node: Handle, call: Handle) -> Handle {
    let (mut status, mut request, mut result) = (0, 0, null_mut());
    let (mut count, mut on_idle, mut reference) = (1, null_mut(), null_mut());
    // SAFETY: every pointer is to a live local of the size that the call is told, or is Node's own.
    unsafe {
        napi_get_cb_info(node, call, &mut count, &mut on_idle, null_mut(), null_mut());
        napi_create_reference(node, on_idle, 1, &mut reference);
        ON_IDLE = [node, reference];
        uv_prepare_init(uv_default_loop(), (&raw mut BEFORE_POLL).cast());
        uv_prepare_start((&raw mut BEFORE_POLL).cast(), end_if_idle);
        let_children_inherit_all();
        while write(CONTROL, &status, size_of::<c_int>()) > 0 && read(CONTROL, &mut request, 1) == 1 {
            match fork() {
                ..0 => break,
                0 => {
                    // The event loop would otherwise share its epoll instance with the server.
                    if uv_loop_fork(uv_default_loop()) != 0 {
                        break;
                    }
                    let id = setsid();
                    // The other side of this exchange is attach.rs.
                    if request == AWAIT_TRACER {
                        if write(CONTROL, &-id, size_of::<c_int>()) <= 0 || read(CONTROL, &mut request, 1) != 1 {
                            break;
                        }
                        close(NO_DESCRIPTOR);
                    }
                    close(CONTROL);
                    close(ADDON);
                    napi_create_int32(node, id, &mut result);
                    return result;
                }
                copy => while waitpid(copy, &mut status, 0) < 0 && *__errno_location() == EINTR {},
            }
        }
        _exit(1)
    }
}

/// Ends the process with the code that it is given.
unsafe extern "C" fn leave(node: Handle, call: Handle) -> Handle {
    let (mut count, mut argument, mut code) = (1, null_mut(), 0);
    // SAFETY: there is room for the one argument that is asked for.
    unsafe {
        napi_get_cb_info(node, call, &mut count, &mut argument, null_mut(), null_mut());
        napi_get_value_int32(node, argument, &mut code);
        _exit(code)
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn napi_register_module_v1(node: Handle, exports: Handle) -> Handle {
    let export = |name: &CStr, body: Callback| {
        let mut function = null_mut();
        // SAFETY: the handles are Node's own, and the name is a C string.
        unsafe {
            napi_create_function(node, null(), 0, body, null_mut(), &mut function);
            napi_set_named_property(node, exports, name.as_ptr(), function);
        }
    };
    export(c"fork", serve);
    export(c"leave", leave);
    exports
}
