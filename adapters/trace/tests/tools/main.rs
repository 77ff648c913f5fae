//! The trace tools, on files that the tests build.

mod damage;
mod logs;
mod merging;
mod printing;
mod viewing;
