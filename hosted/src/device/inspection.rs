//! Fetching firmware's variables and trace, for `amring pvars` and `amring trace`.

use amring_core::nic::Inspection;
use amring_core::rlog::record::Header;
use amring_core::{Endpoint, Error, Range};
use std::path::Path;
use std::{fs, io};
use zerocopy::{FromBytes, IntoBytes};

/// More than any device has, so that a wrong range is an error and not an allocation.
const BYTES_MAX: u64 = 1 << 30;

/// Copies what the firmware has now into `folder`, which it creates: `variables`, for `amring pvars --file`,
/// and `log1.irlog`, for `amring trace`. Earlier copies are replaced.
pub fn save(endpoint: &mut Endpoint, inspection: Inspection, folder: impl AsRef<Path>) -> io::Result<()> {
    let folder = folder.as_ref();
    let mut trace = fetch(endpoint, inspection.trace).map_err(io::Error::other)?;
    trace.truncate(whole_records(&trace));
    trace.extend(Header::END.as_bytes());
    let variables = fetch(endpoint, inspection.variables).map_err(io::Error::other)?;
    fs::create_dir_all(folder)?;
    fs::write(folder.join("variables"), variables)?;
    fs::write(folder.join(format!("log{}.irlog", inspection.trace.rank())), trace)
}

fn fetch(endpoint: &mut Endpoint, range: Range) -> Result<Vec<u8>, Error> {
    if range.len() > BYTES_MAX {
        return Err(Error::TooLarge { len: range.len(), max: BYTES_MAX });
    }
    let mut bytes = vec![0; range.len() as usize];
    endpoint.get(range, &mut bytes[..]).map(|()| bytes)
}

/// Records may have been added during the fetch, but that goes forwards: one that has a header is whole.
fn whole_records(trace: &[u8]) -> usize {
    let mut rest = trace;
    while let Some(after) = Header::read_from_prefix(rest)
        .ok()
        .and_then(|(header, _)| usize::try_from(header.length).ok())
        .filter(|&length| length >= size_of::<Header>())
        .and_then(|length| rest.get(length..))
    {
        rest = after;
    }
    trace.len() - rest.len()
}
