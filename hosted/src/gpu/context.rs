//! Loading the driver, its errors, and its contexts.

use super::sys::{self, CUcontext, CUdevice, CUresult};
use amring_core::{Error, Resource};
use std::ffi::CStr;
use std::ptr;
use std::sync::LazyLock;

const NO_DRIVER: Error = Error::Device("CUDA: the driver's library, libcuda.so.1, could not be loaded");

/// The text of an error is the driver's name for it.
pub fn check(result: CUresult) -> Result<(), Error> {
    let mut name = ptr::null();
    match result {
        CUresult::CUDA_SUCCESS => Ok(()),
        CUresult::CUDA_ERROR_OUT_OF_MEMORY => Err(Error::Exhausted(Resource::Memory)),
        // SAFETY: it points to a constant of the library's, which is never unloaded, or leaves it null.
        _ => Err(Error::Device(unsafe {
            sys::cuGetErrorName(result, &raw mut name);
            let name = name.as_ref().and_then(|name| CStr::from_ptr(name).to_str().ok());
            name.unwrap_or("CUDA: the driver failed with an error that has no name")
        })),
    }
}

/// The device with this ordinal.
fn device(ordinal: u32) -> Result<CUdevice, Error> {
    static DRIVER: LazyLock<Result<(), Error>> = LazyLock::new(|| {
        // SAFETY: it takes no pointers.
        if sys::is_present() { check(unsafe { sys::cuInit(0) }) } else { Err(NO_DRIVER) }
    });
    (*DRIVER)?;
    let mut device = 0;
    // SAFETY: it only writes the device.
    match unsafe { sys::cuDeviceGet(&raw mut device, ordinal.try_into().unwrap_or(-1)) } {
        CUresult::CUDA_ERROR_INVALID_DEVICE => Err(Error::Device("CUDA: no visible device has that ordinal")),
        result => check(result).map(|()| device),
    }
}

pub fn names() -> Result<Vec<String>, Error> {
    device(0)?;
    let name = |device: CUdevice| {
        let mut name = [0u8; 256];
        // SAFETY: it writes at most that many bytes, so the last stays zero.
        check(unsafe { sys::cuDeviceGetName(name.as_mut_ptr().cast(), 255, device) })?;
        Ok(CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned())
    };
    (0..).map_while(|ordinal| device(ordinal).ok()).map(name).collect()
}

/// A device's primary context. It is never released: the last release would free all of its memory, which a
/// peer may still have mapped, and a later endpoint would have to wait for a new one.
pub struct Context(CUcontext);

// SAFETY: any thread may use a context.
unsafe impl Send for Context {}

impl Context {
    pub fn primary(ordinal: u32) -> Result<Self, Error> {
        let (device, mut context) = (device(ordinal)?, ptr::null_mut());
        // SAFETY: it only writes the context, which it does not make current.
        check(unsafe { sys::cuDevicePrimaryCtxRetain(&raw mut context, device) })?;
        Ok(Self(context))
    }

    pub fn raw(&self) -> CUcontext {
        self.0
    }
}

/// Runs `work` with `context` current, and leaves the thread's own as it was.
#[inline]
pub fn within<T>(context: CUcontext, work: impl FnOnce() -> Result<T, Error>) -> Result<T, Error> {
    // SAFETY: the context is one that is retained, or that of memory which its registrar keeps valid.
    check(unsafe { sys::cuCtxPushCurrent_v2(context) })?;
    let result = work();
    // SAFETY: it undoes that.
    unsafe { sys::cuCtxPopCurrent_v2(&mut ptr::null_mut()) };
    result
}
