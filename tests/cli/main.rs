//! Tests that run the program as a user does, on tiny seeded models.

mod support;
