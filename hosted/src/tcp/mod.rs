//! The TCP driver.
