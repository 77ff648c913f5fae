//! The part of `<infiniband/verbs.h>` that the driver uses, under the header's names, and the loading of
//! `libibverbs`. A test compares every layout and constant with the system's header.
#![allow(unsafe_code, non_camel_case_types)]

use crate::sys::error::StartError;
use libloading::Library;
use std::ffi::{c_char, c_int, c_void};
use std::sync::OnceLock;

const LIBRARY: &str = "libibverbs.so.1";

/// Declares structures. One that only the library makes is `partial`: it may go on after its last field here.
/// A field that the header has inside a union gives its path there. Those that start with `_` only fill a gap.
macro_rules! structures {
    ($($extent:ident $name:ident { $($field:ident $(= $path:literal)?: $type:ty,)* })*) => {
        $(#[repr(C)]
        #[derive(Clone, Copy)]
        pub struct $name { $(pub $field: $type,)* }

        impl Default for $name {
            fn default() -> Self {
                // SAFETY: it holds only numbers, raw pointers and optional functions.
                unsafe { std::mem::zeroed() }
            }
        })*

        /// Expressions in C, with the values that they have here.
        #[cfg(test)]
        fn layouts() -> Vec<(String, usize)> {
            let mut facts = Vec::new();
            $(let name = concat!("struct ", stringify!($name));
            facts.extend((stringify!($extent) == "whole").then(|| (format!("sizeof({name})"), size_of::<$name>())));
            $(if let Some(path) = [$($path,)? stringify!($field)].first().filter(|path| !path.starts_with('_')) {
                facts.push((format!("offsetof({name}, {path})"), std::mem::offset_of!($name, $field)));
                facts.push((format!("sizeof((({name} *)0)->{path})"), size_of::<$type>()));
            })*)*
            facts
        }
    };
}

macro_rules! constants {
    ($($type:ty { $($name:ident = $value:expr,)* })*) => {
        $($(pub const $name: $type = $value;)*)*

        #[cfg(test)]
        const CONSTANTS: &[(&str, usize)] = &[$($((stringify!($name), $name as usize),)*)*];
    };
}

type Post<Queue, Request> =
    Option<unsafe extern "C" fn(*mut Queue, *mut Request, *mut *mut Request) -> c_int>;

structures! {
    partial ibv_device { _ops: [usize; 2], node_type: c_int, transport_type: c_int, name: [c_char; 64], }
    whole ibv_context_ops {
        _0: [usize; 11],
        poll_cq: Option<unsafe extern "C" fn(*mut ibv_cq, c_int, *mut ibv_wc) -> c_int>,
        req_notify_cq: Option<unsafe extern "C" fn(*mut ibv_cq, c_int) -> c_int>,
        _1: [usize; 7], post_srq_recv: Post<ibv_srq, ibv_recv_wr>,
        _2: [usize; 4], post_send: Post<ibv_qp, ibv_send_wr>,
        _3: [usize; 6],
    }
    partial ibv_context { device: *mut ibv_device, ops: ibv_context_ops, cmd_fd: c_int, async_fd: c_int, }
    partial ibv_pd { context: *mut ibv_context, }
    partial ibv_srq { context: *mut ibv_context, }
    partial ibv_cq { context: *mut ibv_context, }
    partial ibv_comp_channel { context: *mut ibv_context, fd: c_int, }
    partial ibv_qp { _pointers: [usize; 6], handle: u32, qp_num: u32, }
    partial ibv_mr { _pointers: [usize; 3], length: usize, handle: u32, lkey: u32, rkey: u32, }
    whole ibv_device_attr {
        fw_ver: [c_char; 64], _guids: [u64; 2], max_mr_size: u64, page_size_cap: u64, _0: [u32; 3],
        max_qp: c_int, max_qp_wr: c_int, _1: [u32; 4], max_cqe: c_int, _2: [u32; 2], max_qp_rd_atom: c_int,
        _3: [u32; 2], max_qp_init_rd_atom: c_int, _4: u32, atomic_cap: u32, _5: [u32; 11], max_srq: c_int,
        max_srq_wr: c_int, _6: [u8; 7], phys_port_cnt: u8,
    }
    // The library's `ibv_query_port` fills in this older form, which later headers extend.
    partial ibv_port_attr {
        state: u32, max_mtu: u32, active_mtu: u32, gid_tbl_len: c_int, port_cap_flags: u32, max_msg_sz: u32,
        _0: [u32; 2], pkey_tbl_len: u16, lid: u16, sm_lid: u16, lmc: u8, _1: [u8; 4], active_width: u8, active_speed: u8,
        phys_state: u8, link_layer: u8, flags: u8, _spare: [u8; 16],
    }
    whole ibv_gid_entry {
        gid: [u8; 16], gid_index: u32, port_num: u32, gid_type: u32, ndev_ifindex: u32, _alignment: [u64; 0],
    }
    whole ibv_async_event { element: *mut c_void, event_type: u32, }
    whole ibv_srq_init_attr {
        srq_context: *mut c_void, max_wr = "attr.max_wr": u32, max_sge = "attr.max_sge": u32, _limit: u32,
    }
    whole ibv_qp_cap {
        max_send_wr: u32, max_recv_wr: u32, max_send_sge: u32, max_recv_sge: u32, max_inline_data: u32,
    }
    whole ibv_qp_init_attr {
        qp_context: *mut c_void, send_cq: *mut ibv_cq, recv_cq: *mut ibv_cq, srq: *mut ibv_srq, cap: ibv_qp_cap,
        qp_type: u32, sq_sig_all: c_int,
    }
    whole ibv_global_route {
        dgid: [u8; 16], flow_label: u32, sgid_index: u8, hop_limit: u8, traffic_class: u8, _alignment: [u64; 0],
    }
    whole ibv_ah_attr {
        grh: ibv_global_route, dlid: u16, sl: u8, src_path_bits: u8, static_rate: u8, is_global: u8, port_num: u8,
    }
    whole ibv_qp_attr {
        qp_state: u32, cur_qp_state: u32, path_mtu: u32, path_mig_state: u32, qkey: u32, rq_psn: u32, sq_psn: u32,
        dest_qp_num: u32, qp_access_flags: u32, cap: ibv_qp_cap, ah_attr: ibv_ah_attr, alt_ah_attr: ibv_ah_attr,
        pkey_index: u16, _0: [u8; 4], max_rd_atomic: u8, max_dest_rd_atomic: u8, min_rnr_timer: u8, port_num: u8,
        timeout: u8, retry_cnt: u8, rnr_retry: u8, _1: [u8; 2], rate_limit: u32,
    }
    whole ibv_sge { addr: u64, length: u32, lkey: u32, }
    whole ibv_recv_wr { wr_id: u64, next: *mut ibv_recv_wr, sg_list: *mut ibv_sge, num_sge: c_int, }
    // A read or a write has its key where an atomic has the first bytes of `compare_add`.
    whole ibv_send_wr {
        wr_id: u64, next: *mut ibv_send_wr, sg_list: *mut ibv_sge, num_sge: c_int, opcode: u32, send_flags: u32,
        imm_data: u32, remote_addr = "wr.atomic.remote_addr": u64, compare_add = "wr.atomic.compare_add": u64,
        swap = "wr.atomic.swap": u64, rkey = "wr.atomic.rkey": u32, _rest: [u64; 7],
    }
    whole ibv_wc {
        wr_id: u64, status: u32, opcode: u32, vendor_err: u32, byte_len: u32, imm_data: u32, qp_num: u32,
        src_qp: u32, wc_flags: u32, _rest: [u16; 3],
    }
}

constants! {
    c_int {
        IBV_TRANSPORT_IB = 0, IBV_FORK_DISABLED = 0,
        IBV_QP_STATE = 1, IBV_QP_ACCESS_FLAGS = 1 << 3, IBV_QP_PKEY_INDEX = 1 << 4, IBV_QP_PORT = 1 << 5,
        IBV_QP_AV = 1 << 7, IBV_QP_PATH_MTU = 1 << 8, IBV_QP_TIMEOUT = 1 << 9, IBV_QP_RETRY_CNT = 1 << 10,
        IBV_QP_RNR_RETRY = 1 << 11, IBV_QP_RQ_PSN = 1 << 12, IBV_QP_MAX_QP_RD_ATOMIC = 1 << 13,
        IBV_QP_MIN_RNR_TIMER = 1 << 15, IBV_QP_SQ_PSN = 1 << 16, IBV_QP_MAX_DEST_RD_ATOMIC = 1 << 17,
        IBV_QP_DEST_QPN = 1 << 20,
    }
    u8 { IBV_LINK_LAYER_ETHERNET = 2, IBV_QPF_GRH_REQUIRED = 1, }
    u32 {
        IBV_PORT_ACTIVE = 4, IBV_ATOMIC_NONE = 0, IBV_GID_TYPE_ROCE_V2 = 2, IBV_MTU_256 = 1, IBV_MTU_4096 = 5,
        IBV_ACCESS_LOCAL_WRITE = 1, IBV_ACCESS_REMOTE_WRITE = 2, IBV_ACCESS_REMOTE_READ = 4,
        IBV_ACCESS_REMOTE_ATOMIC = 8,
        IBV_QPT_RC = 2, IBV_QPS_INIT = 1, IBV_QPS_RTR = 2, IBV_QPS_RTS = 3, IBV_QPS_ERR = 6,
        IBV_WR_RDMA_WRITE = 0, IBV_WR_SEND_WITH_IMM = 3, IBV_WR_RDMA_READ = 4, IBV_WR_ATOMIC_CMP_AND_SWP = 5,
        IBV_WR_ATOMIC_FETCH_AND_ADD = 6, IBV_SEND_FENCE = 1, IBV_SEND_SIGNALED = 2, IBV_SEND_INLINE = 8,
        IBV_WC_SUCCESS = 0, IBV_WC_REM_ACCESS_ERR = 10,
        IBV_EVENT_CQ_ERR = 0, IBV_EVENT_QP_FATAL = 1, IBV_EVENT_QP_ACCESS_ERR = 3,
        IBV_EVENT_DEVICE_FATAL = 8, IBV_EVENT_PORT_ACTIVE = 9, IBV_EVENT_PORT_ERR = 10,
        IBV_EVENT_PKEY_CHANGE = 12, IBV_EVENT_SRQ_ERR = 14, IBV_EVENT_GID_CHANGE = 18,
    }
}

macro_rules! functions {
    ($($name:ident($($argument:ty),*) $(-> $result:ty)?;)*) => {
        /// The library's functions. Posting and polling go through a context's `ops` instead.
        pub struct Calls {
            $(pub $name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
            _library: Library,
        }

        impl Calls {
            fn find(library: Library) -> Result<Self, String> {
                let lacks = |name| format!("{LIBRARY} has no {name}; install rdma-core 35 or later");
                // SAFETY: each has this type in the header.
                Ok(unsafe {
                    Self {
                        $($name: *library.get(stringify!($name)).map_err(|_| lacks(stringify!($name)))?,)*
                        _library: library,
                    }
                })
            }
        }
    };
}

functions! {
    ibv_is_fork_initialized() -> c_int;
    ibv_fork_init() -> c_int;
    ibv_get_device_list(*mut c_int) -> *mut *mut ibv_device;
    ibv_free_device_list(*mut *mut ibv_device);
    ibv_open_device(*mut ibv_device) -> *mut ibv_context;
    ibv_close_device(*mut ibv_context) -> c_int;
    ibv_query_device(*mut ibv_context, *mut ibv_device_attr) -> c_int;
    ibv_query_port(*mut ibv_context, u8, *mut ibv_port_attr) -> c_int;
    ibv_query_pkey(*mut ibv_context, u8, c_int, *mut u16) -> c_int;
    _ibv_query_gid_ex(*mut ibv_context, u32, u32, *mut ibv_gid_entry, u32, usize) -> c_int;
    ibv_get_async_event(*mut ibv_context, *mut ibv_async_event) -> c_int;
    ibv_ack_async_event(*mut ibv_async_event);
    ibv_alloc_pd(*mut ibv_context) -> *mut ibv_pd;
    ibv_dealloc_pd(*mut ibv_pd) -> c_int;
    ibv_reg_mr_iova(*mut ibv_pd, *mut c_void, usize, u64, c_int) -> *mut ibv_mr;
    ibv_dereg_mr(*mut ibv_mr) -> c_int;
    ibv_create_comp_channel(*mut ibv_context) -> *mut ibv_comp_channel;
    ibv_destroy_comp_channel(*mut ibv_comp_channel) -> c_int;
    ibv_create_cq(*mut ibv_context, c_int, *mut c_void, *mut ibv_comp_channel, c_int) -> *mut ibv_cq;
    ibv_destroy_cq(*mut ibv_cq) -> c_int;
    ibv_get_cq_event(*mut ibv_comp_channel, *mut *mut ibv_cq, *mut *mut c_void) -> c_int;
    ibv_ack_cq_events(*mut ibv_cq, u32);
    ibv_create_srq(*mut ibv_pd, *mut ibv_srq_init_attr) -> *mut ibv_srq;
    ibv_destroy_srq(*mut ibv_srq) -> c_int;
    ibv_create_qp(*mut ibv_pd, *mut ibv_qp_init_attr) -> *mut ibv_qp;
    ibv_modify_qp(*mut ibv_qp, *mut ibv_qp_attr, c_int) -> c_int;
    ibv_destroy_qp(*mut ibv_qp) -> c_int;
    ibv_wc_status_str(u32) -> *const c_char;
    ibv_event_type_str(u32) -> *const c_char;
    ibv_port_state_str(u32) -> *const c_char;
}

/// Loads the library, once. It stays until the process ends.
pub fn calls() -> Result<&'static Calls, StartError> {
    static CALLS: OnceLock<Result<Calls, String>> = OnceLock::new();
    let load = || {
        // SAFETY: the library's initializers expect nothing of the process.
        let library = unsafe { Library::new(LIBRARY) };
        let calls = Calls::find(library.map_err(|_| {
            format!("{LIBRARY} cannot be loaded; install rdma-core (on Debian, ibverbs-providers)")
        })?)?;
        // SAFETY: they take no arguments. Before Linux 5.12, a fork would part the process from its pinned pages.
        unsafe {
            if (calls.ibv_is_fork_initialized)() == IBV_FORK_DISABLED && (calls.ibv_fork_init)() != 0 {
                return Err("a fork would corrupt registered memory; set RDMAV_FORK_SAFE=1".into());
            }
        }
        Ok(calls)
    };
    CALLS.get_or_init(load).as_ref().map_err(StartError::new)
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::io::Write;
    use std::mem::offset_of;
    use std::process::{Command, Stdio};

    fn compiles(facts: &[(String, usize)]) -> bool {
        let mut compiler = Command::new("cc");
        let mut compiler =
            compiler.args(["-fsyntax-only", "-xc", "-"]).stdin(Stdio::piped()).spawn().unwrap();
        let mut source = compiler.stdin.take().unwrap();
        writeln!(source, "#include <stddef.h>\n#include <infiniband/verbs.h>").unwrap();
        for (expression, value) in facts {
            writeln!(source, "_Static_assert({expression} == {value}, \"{expression}\");").unwrap();
        }
        drop(source);
        compiler.wait().unwrap().success()
    }

    #[test]
    #[ignore = "needs a C compiler and <infiniband/verbs.h>"]
    fn the_bindings_agree_with_the_systems_header() {
        let mut facts = layouts();
        facts.extend(CONSTANTS.iter().map(|&(name, value)| (name.into(), value)));
        let in_union = [
            ("remote_addr", offset_of!(ibv_send_wr, remote_addr)),
            ("rkey", offset_of!(ibv_send_wr, compare_add)),
        ];
        facts.extend(
            in_union.map(|(name, offset)| (format!("offsetof(struct ibv_send_wr, wr.rdma.{name})"), offset)),
        );
        assert!(facts.len() > 250 && compiles(&facts));
        facts[0].1 += 1;
        assert!(!compiles(&facts), "a wrong offset went unnoticed");
    }
}
