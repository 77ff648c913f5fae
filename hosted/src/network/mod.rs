//! What the drivers that use sockets share.
