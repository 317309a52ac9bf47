//! `verify` finds rows that stand in the wrong place.
