//! The socket of an endpoint, and the system calls on it that have no safe wrapper.
#![allow(unsafe_code)]

use crate::sys::error::{Doing, StartError};
use amring_core::Span;
use rustix::io::Errno;
use rustix::net::addr::SocketAddrArg;
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketAddrAny, SocketFlags, SocketType, sockopt};
use std::io;
use std::mem::zeroed;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

/// What is asked for in each direction. The kernel grants up to `net.core.rmem_max` and `wmem_max`.
const BUFFER_BYTES: usize = 4 << 20;
/// Room for the longest read: one datagram, or several that the kernel has joined.
pub(super) const READ_BYTES: usize = 64 << 10;
/// The most reads or messages, and the most parts of messages, in one system call.
pub(super) const MESSAGES_MAX: usize = 16;
pub(super) const PARTS_MAX: usize = 256;

/// Datagrams to one address.
pub(super) struct Message {
    pub to: SocketAddrAny,
    /// Which of the batch's parts it is made of.
    pub parts: std::ops::Range<usize>,
    pub bytes: usize,
    /// The kernel cuts it into datagrams of this length.
    pub datagram_bytes: usize,
}

#[repr(C)]
struct SegmentControl {
    header: libc::cmsghdr,
    bytes: u16,
}

pub(super) struct Socket {
    descriptor: OwnedFd,
    local: SocketAddr,
    /// Where peers on this host are reached.
    loopback: IpAddr,
    /// The kernel's room for datagrams that wait to be read, their overhead included.
    pub buffer_bytes: usize,
    pub can_segment: bool,
}

impl Socket {
    /// Listens on loopback, unless the job spans hosts.
    pub fn new(spans_hosts: bool) -> Result<Self, StartError> {
        let near = Self::bind(Ipv4Addr::LOCALHOST.into()).or_else(|_| Self::bind(Ipv6Addr::LOCALHOST.into()));
        if !spans_hosts {
            return near.doing("open a UDP socket on loopback");
        }
        let socket =
            Self::bind(Ipv6Addr::UNSPECIFIED.into()).or_else(|_| Self::bind(Ipv4Addr::UNSPECIFIED.into()));
        let loopback = near.map_or(Ipv4Addr::LOCALHOST.into(), |near| near.loopback);
        Ok(Self { loopback, ..socket.doing("open a UDP socket")? })
    }

    fn bind(address: IpAddr) -> io::Result<Self> {
        let descriptor = open(address.is_ipv6())?;
        sockopt::set_socket_recv_buffer_size(&descriptor, BUFFER_BYTES)?;
        // Kernels before 5.0 lack the first, and before 4.18 the second.
        let _ = set_option(&descriptor, libc::SOL_UDP, libc::UDP_GRO, 1);
        let can_segment = set_option(&descriptor, libc::SOL_UDP, libc::UDP_SEGMENT, 0).is_ok();
        rustix::net::bind(&descriptor, &SocketAddr::new(address, 0))?;
        Ok(Self {
            local: rustix::net::getsockname(&descriptor)?.try_into()?,
            loopback: address,
            buffer_bytes: sockopt::socket_recv_buffer_size(&descriptor)?,
            can_segment,
            descriptor,
        })
    }

    pub fn port(&self) -> u16 {
        self.local.port()
    }

    /// The address of a port on `host`, or else on this host, in the socket's own family.
    pub fn address(&self, host: Option<IpAddr>, port: u16) -> SocketAddrAny {
        let host = match host.unwrap_or(self.loopback).to_canonical() {
            IpAddr::V4(host) if self.local.is_ipv6() => host.to_ipv6_mapped().into(),
            host => host,
        };
        SocketAddr::new(host, port).as_any()
    }

    /// Reads once into each [`READ_BYTES`] of `buffer`, for as long as something waits. Gives the number of
    /// reads, and their lengths in `lengths`.
    pub fn read(&self, buffer: &mut [u8], lengths: &mut [usize; MESSAGES_MAX]) -> usize {
        if buffer.len() == READ_BYTES {
            let read = rustix::net::recv(&self.descriptor, buffer, RecvFlags::empty());
            return read.map(|(len, _)| lengths[0] = len).is_ok().into();
        }
        // SAFETY: zeros are valid for these C structures.
        let (mut vectors, mut headers): ([libc::iovec; MESSAGES_MAX], [libc::mmsghdr; MESSAGES_MAX]) =
            unsafe { zeroed() };
        let mut count = 0;
        for ((room, vector), header) in buffer.chunks_mut(READ_BYTES).zip(&mut vectors).zip(&mut headers) {
            *vector = libc::iovec { iov_base: room.as_mut_ptr().cast(), iov_len: room.len() };
            (header.msg_hdr.msg_iov, header.msg_hdr.msg_iovlen) = (vector, 1);
            count += 1;
        }
        // SAFETY: each of the first `count` headers names a part of `buffer` of its own.
        let reads = unsafe {
            libc::recvmmsg(self.descriptor.as_raw_fd(), headers.as_mut_ptr(), count, 0, std::ptr::null_mut())
        };
        lengths.iter_mut().zip(headers).for_each(|(length, header)| *length = header.msg_len as usize);
        reads.max(0) as usize
    }

    /// A socket that sends only to `to`, which spares the kernel a route lookup for each datagram.
    pub fn shortcut(&self, to: &SocketAddrAny) -> io::Result<OwnedFd> {
        let descriptor = open(self.local.is_ipv6())?;
        rustix::net::connect(&descriptor, to)?;
        Ok(descriptor)
    }
}

/// What datagrams leave through.
#[derive(Clone, Copy)]
pub(super) struct Outlet<'a> {
    pub descriptor: BorrowedFd<'a>,
    /// If so, it is given no addresses.
    pub is_connected: bool,
}

impl Outlet<'_> {
    /// Sends one datagram. A failure is a loss like any other.
    pub fn send_one(self, to: &SocketAddrAny, datagram: Span) {
        // SAFETY: the span is valid, and is the driver's own, which nobody writes during the call.
        let bytes = unsafe { std::slice::from_raw_parts(datagram.as_ptr(), datagram.len()) };
        let _ = if self.is_connected {
            rustix::net::send(self.descriptor, bytes, SendFlags::empty())
        } else {
            rustix::net::sendto(self.descriptor, bytes, SendFlags::empty(), to)
        };
    }

    /// Sends each message that the kernel takes; the others are lost. False if a device cannot segment.
    pub fn send_all(self, messages: &[Message], parts: &[Span]) -> bool {
        // SAFETY: zeros are valid for these C structures.
        let (mut headers, mut controls): ([libc::mmsghdr; MESSAGES_MAX], [SegmentControl; MESSAGES_MAX]) =
            unsafe { zeroed() };
        let mut vectors = [libc::iovec { iov_base: std::ptr::null_mut(), iov_len: 0 }; PARTS_MAX];
        for (vector, part) in vectors.iter_mut().zip(parts) {
            *vector = libc::iovec { iov_base: part.as_ptr().cast(), iov_len: part.len() };
        }
        for ((message, header), control) in messages.iter().zip(&mut headers).zip(&mut controls) {
            let (header, vectors) = (&mut header.msg_hdr, &vectors[message.parts.clone()]);
            if !self.is_connected {
                header.msg_name = message.to.as_ptr().cast_mut().cast();
                header.msg_namelen = message.to.addr_len();
            }
            (header.msg_iov, header.msg_iovlen) = (vectors.as_ptr().cast_mut(), vectors.len() as _);
            if message.bytes > message.datagram_bytes {
                control.header.cmsg_len = (size_of::<libc::cmsghdr>() + size_of::<u16>()) as _;
                (control.header.cmsg_level, control.header.cmsg_type) = (libc::SOL_UDP, libc::UDP_SEGMENT);
                control.bytes = message.datagram_bytes as u16;
                header.msg_control = std::ptr::from_mut(control).cast();
                header.msg_controllen = size_of::<SegmentControl>() as _;
            }
        }
        let (mut rest, mut can_segment) = (&mut headers[..messages.len()], true);
        while !rest.is_empty() {
            // SAFETY: the headers name only spans and values that outlive the call, and it only reads those.
            let sent =
                unsafe { libc::sendmmsg(self.descriptor.as_raw_fd(), rest.as_mut_ptr(), rest.len() as _, 0) };
            can_segment &= sent > 0 || Errno::from_io_error(&io::Error::last_os_error()) != Some(Errno::IO);
            rest = &mut rest[sent.max(1) as usize..];
        }
        can_segment
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.descriptor.as_fd()
    }
}

fn open(is_ipv6: bool) -> io::Result<OwnedFd> {
    let family = if is_ipv6 { AddressFamily::INET6 } else { AddressFamily::INET };
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let descriptor = rustix::net::socket_with(family, SocketType::DGRAM, flags, None)?;
    // Nothing is fragmented, and what ICMP says of a path is ignored: probes find its MTU.
    set_option(&descriptor, libc::IPPROTO_IP, libc::IP_MTU_DISCOVER, libc::IP_PMTUDISC_PROBE)?;
    if is_ipv6 {
        sockopt::set_ipv6_v6only(&descriptor, false)?;
        set_option(&descriptor, libc::IPPROTO_IPV6, libc::IPV6_MTU_DISCOVER, libc::IPV6_PMTUDISC_PROBE)?;
        set_option(&descriptor, libc::IPPROTO_IPV6, libc::IPV6_DONTFRAG, 1)?;
    }
    sockopt::set_socket_send_buffer_size(&descriptor, BUFFER_BYTES)?;
    Ok(descriptor)
}

fn set_option(socket: &OwnedFd, level: libc::c_int, name: libc::c_int, value: libc::c_int) -> io::Result<()> {
    let (pointer, len) = (std::ptr::from_ref(&value).cast(), size_of_val(&value) as libc::socklen_t);
    // SAFETY: the pointer and the length are those of `value`.
    let status = unsafe { libc::setsockopt(socket.as_raw_fd(), level, name, pointer, len) };
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}
