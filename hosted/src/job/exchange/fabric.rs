//! Agreeing on whether the job uses verbs. It does if every rank has read from the next through its device.
//!
//! A rank that fails at any step still passes the barriers, and passes the reason on.

use crate::TransportChoice;
use crate::drivers::verbs::{Invitation, Probe};
use crate::launch::bootstrap::{Bootstrap, another_version};
use crate::settings::Settings;
use crate::sys::diagnostic::warn;
use crate::sys::error::StartError;
use amring_core::Rank;
use zerocopy::{FromBytes, IntoBytes};

/// Whether all devices have atomics, or `None` if the job is to do without verbs. Every rank has the same result.
pub(super) fn try_verbs(
    bootstrap: &mut dyn Bootstrap,
    settings: &Settings,
) -> Result<Option<bool>, StartError> {
    let (me, size) = (bootstrap.rank(), bootstrap.size());
    let [previous, next] = [size - 1, 1].map(|step| Rank((me.0 + step) % size));
    let own = |why| StartError::new(format!("rank {me} cannot use verbs: {why}"));
    let invitation = |bootstrap: &mut dyn Bootstrap, rank| {
        Invitation::read_from_bytes(&bootstrap.outcome(rank)?).map_err(|_| another_version(rank))
    };

    let probe = Probe::new(settings).map_err(own);
    bootstrap
        .share(probe.as_ref().map(|probe| probe.invitation().as_bytes().into()).map_err(Clone::clone))?;
    let connected = probe.and_then(|probe| {
        let (previous, next) = (invitation(bootstrap, previous)?, invitation(bootstrap, next)?);
        probe.connect(&previous, &next).map_err(own).map(|()| (probe, next))
    });
    bootstrap.share(connected.as_ref().map(|_| Vec::new()).map_err(Clone::clone))?;
    // The probe lasts until the verdict, since the rank before may still be reading.
    let read = connected.as_ref().map_err(Clone::clone).and_then(|(probe, invitation)| {
        bootstrap.outcome(next)?;
        probe.read(invitation).map_err(own).map(|()| vec![probe.has_atomics().into()])
    });
    match bootstrap.reduce(read, |values| Ok(vec![values.iter().all(|atomics| *atomics == [1]).into()])) {
        Ok(verdict) => Ok(Some(verdict == [1])),
        Err(why) if settings.transport == TransportChoice::Verbs => Err(why),
        Err(why) => {
            // What is wrong with this host alone, `amring info` shows.
            if me == Rank(0) && connected.is_ok() {
                warn(me, format_args!("the job uses TCP, because {why}"));
            }
            Ok(None)
        }
    }
}
