.PHONY: deb rpm dist

deb: build
	scripts/need-packages dpkg-deb=dpkg readelf=binutils
	packaging/deb/build target/release target/debian

rpm: build
	scripts/need-packages rpmbuild=rpm readelf=binutils
	packaging/rpm/build target/release target/generate-rpm

dist: wheel $(TOOLS)/zig/.installed
	scripts/need-packages dpkg-deb=dpkg rpmbuild=rpm readelf=binutils
	packaging/dist $(TOOLS) dist

$(TOOLS)/zig/.installed:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet cargo-zigbuild==0.24.1 ziglang==0.17.1
	touch $@
