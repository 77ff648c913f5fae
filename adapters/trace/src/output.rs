//! Output files, which appear whole or not at all and never take a trace's place.

use crate::{Error, Trace};
use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

impl Trace {
    pub(crate) fn write_to<T>(
        &self,
        path: &Path,
        write: impl FnOnce(&File) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let write = |file: &File| match write(file) {
            Err(Error::Output(error)) => Err(Error::at(path)(error)),
            written => written,
        };
        let (target, permissions) = match fs::metadata(path) {
            // A pipe or a device is written to, not replaced.
            Ok(old) if !old.is_file() => return write(&File::create(path).map_err(Error::at(path))?),
            // `-o *.irlog` names the first rank's log as the output.
            Ok(old) if self.inputs.iter().any(|input| input.is(&old)) || is_rank_log(path) => {
                return Err(Error::WouldReplace(path.into()));
            }
            Ok(old) => (fs::canonicalize(path).map_err(Error::at(path))?, old.permissions()),
            Err(_) => (path.into(), Permissions::from_mode(0o666)),
        };
        let folder = target.parent().unwrap_or(&target);
        let draft = tempfile::Builder::new().prefix(".amring-").permissions(permissions).tempfile_in(folder);
        let draft = draft.map_err(|error| Error::at(path)(error.kind().into()))?;
        let written = write(draft.as_file())?;
        draft.persist(&target).map_err(|failure| Error::at(path)(failure.error))?;
        Ok(written)
    }
}

fn is_rank_log(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "irlog")
}
