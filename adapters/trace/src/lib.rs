//! Reading, merging, exporting and drawing RLOG traces.
