//! The functions of the CUDA driver, taken from `libcuda.so.1`.
//!
//! The types are cudarc's, and each prototype is checked against its. Its functions are not used, because it
//! loads `libcuda.so` first, and that may be the toolkit's stub, in which every call fails.

pub use cudarc::driver::sys::{
    CU_MEMHOSTALLOC_PORTABLE, CUDA_MEMCPY2D, CUcontext, CUdevice, CUdeviceptr, CUevent, CUevent_flags,
    CUipcMem_flags, CUipcMemHandle, CUmemorytype, CUpointer_attribute, CUresult, CUstream, CUstream_flags,
};
use libloading::Library;
use std::ffi::{c_char, c_int, c_uchar, c_uint, c_void};
use std::sync::LazyLock;

static DRIVER: LazyLock<Option<Driver>> = LazyLock::new(|| Driver::load().ok());

pub fn is_present() -> bool {
    DRIVER.is_some()
}

macro_rules! functions {
    ($($name:ident($($parameter:ident: $type:ty),*);)*) => {
        #[allow(non_snake_case)]
        struct Driver {
            $($name: unsafe extern "C" fn($($type),*) -> CUresult,)*
        }

        impl Driver {
            fn load() -> Result<Self, libloading::Error> {
                // SAFETY: the initializers are the vendor's, the prototypes are checked, and the library stays loaded.
                unsafe {
                    let library = std::mem::ManuallyDrop::new(Library::new("libcuda.so.1")?);
                    Ok(Self { $($name: *library.get(stringify!($name))?,)* })
                }
            }
        }

        $(
            const _: unsafe fn($($type),*) -> CUresult = cudarc::driver::sys::$name;

            /// # Safety
            /// As the driver's manual says.
            #[allow(non_snake_case)]
            #[inline]
            pub unsafe fn $name($($parameter: $type),*) -> CUresult {
                match &*DRIVER {
                    // SAFETY: the caller's promise.
                    Some(driver) => unsafe { (driver.$name)($($parameter),*) },
                    None => CUresult::CUDA_ERROR_NOT_INITIALIZED,
                }
            }
        )*
    };
}

functions! {
    cuCtxPopCurrent_v2(pctx: *mut CUcontext);
    cuCtxPushCurrent_v2(ctx: CUcontext);
    cuDeviceGet(device: *mut CUdevice, ordinal: c_int);
    cuDeviceGetName(name: *mut c_char, len: c_int, dev: CUdevice);
    cuDevicePrimaryCtxRetain(pctx: *mut CUcontext, dev: CUdevice);
    cuEventCreate(ph_event: *mut CUevent, flags: c_uint);
    cuEventDestroy_v2(h_event: CUevent);
    cuEventQuery(h_event: CUevent);
    cuEventRecord(h_event: CUevent, h_stream: CUstream);
    cuGetErrorName(error: CUresult, p_str: *mut *const c_char);
    cuInit(flags: c_uint);
    cuIpcCloseMemHandle(dptr: CUdeviceptr);
    cuIpcGetMemHandle(p_handle: *mut CUipcMemHandle, dptr: CUdeviceptr);
    cuIpcOpenMemHandle_v2(pdptr: *mut CUdeviceptr, handle: CUipcMemHandle, flags: c_uint);
    cuMemAlloc_v2(dptr: *mut CUdeviceptr, bytesize: usize);
    cuMemFreeHost(p: *mut c_void);
    cuMemFree_v2(dptr: CUdeviceptr);
    cuMemHostAlloc(pp: *mut *mut c_void, bytesize: usize, flags: c_uint);
    cuMemcpy2DAsync_v2(p_copy: *const CUDA_MEMCPY2D, h_stream: CUstream);
    cuMemcpyAsync(dst: CUdeviceptr, src: CUdeviceptr, byte_count: usize, h_stream: CUstream);
    cuMemsetD8Async(dst_device: CUdeviceptr, uc: c_uchar, n: usize, h_stream: CUstream);
    cuPointerGetAttribute(data: *mut c_void, attribute: CUpointer_attribute, ptr: CUdeviceptr);
    cuPointerGetAttributes(num_attributes: c_uint, attributes: *mut CUpointer_attribute, data: *mut *mut c_void, ptr: CUdeviceptr);
    cuStreamCreate(ph_stream: *mut CUstream, flags: c_uint);
    cuStreamDestroy_v2(h_stream: CUstream);
    cuStreamQuery(h_stream: CUstream);
    cuStreamSynchronize(h_stream: CUstream);
}
