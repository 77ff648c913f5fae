//! amring links over embedded-hal SPI and embedded-io serial ports.
