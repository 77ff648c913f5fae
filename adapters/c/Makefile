# make install PREFIX=DIR   builds and installs the command, the libraries and the headers
# make check PREFIX=DIR     builds the C tests against that installation, and runs them

PREFIX ?= /usr/local
CARGO ?= cargo

here := $(patsubst %/,%,$(dir $(abspath $(lastword $(MAKEFILE_LIST)))))
prefix := $(abspath $(PREFIX))
root := $(DESTDIR)$(prefix)
# Relative to the folder that make runs in, as cargo takes it.
built := $(or $(CARGO_TARGET_DIR),$(here)/../../target)
version := $(shell sed -n 's/^version = "\(.*\)"/\1/p' $(here)/../../Cargo.toml)
soname := libamring.so.$(basename $(version))
# Optimised as a whole, since the C compiler cannot inline any of it. A panic aborts at once.
profile := --profile library $(foreach setting,inherits=\"release\" lto=true codegen-units=1 panic=\"abort\",\
	--config profile.library.$(setting))
fill = sed -e 's|@PREFIX@|$(prefix)|g; s|@VERSION@|$(version)|g; s|@CC@|$(CC)|g; s|@CXX@|$(CXX)|g' \
	-e 's|@SYSTEM_LIBS@|-lpthread -ldl -lrt -lutil -lm|g'

ifneq ($(words $(PREFIX)),1)
$(error PREFIX must be one path without spaces, which compiler flags cannot carry)
endif

.PHONY: all install check install-seq install-par

all:
	$(CARGO) build --release --manifest-path $(here)/../cli/Cargo.toml
	$(CARGO) rustc $(profile) --manifest-path $(here)/Cargo.toml --lib --crate-type staticlib,cdylib \
		-- -C link-arg=-Wl,-soname,$(soname)

install: all install-seq install-par
	install -D $(built)/release/amring $(root)/bin/amring
	install -D -m 644 $(built)/library/libamring_c.a $(root)/lib/libamring.a
	install -D $(built)/library/libamring_c.so $(root)/lib/$(soname)
	ln -sf $(soname) $(root)/lib/libamring.so
	install -D -m 644 -t $(root)/include $(here)/include/*.h
	install -D -m 644 -t $(root)/include/amring $(here)/include/amring/*.h
	$(fill) $(here)/templates/amring.pc > $(root)/lib/pkgconfig/amring.pc

# What build systems that were written for GASNet look for. The .pc file has the .mak file's variables.
install-seq: MODE = SEQ
install-par: MODE = PAR
install-seq install-par: install-%: all
	install -d $(root)/include/smp-conduit $(root)/lib/pkgconfig
	ln -sf libamring.a $(root)/lib/libgasnet-smp-$*.a
	$(fill) -e 's|@MODE@|$(MODE)|g; s|@mode@|$*|g' $(here)/templates/gasnet.mak \
		> $(root)/include/smp-conduit/smp-$*.mak
	$(fill) -e 's|@MODE@|$(MODE)|g; s|@mode@|$*|g; s| $$(MANUAL_[A-Z]*)||; s|$$(\([A-Z_]*\))|$${\1}|g' \
		$(here)/templates/gasnet.mak $(here)/templates/gasnet.pc > $(root)/lib/pkgconfig/gasnet-smp-$*.pc

check:
	$(here)/tests/run $(prefix)
