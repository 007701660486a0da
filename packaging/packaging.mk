.PHONY: deb rpm

deb: build
	scripts/need-packages dpkg-shlibdeps=dpkg-dev
	packaging/deb/build target/release target/debian

rpm: build
	scripts/need-packages rpmbuild=rpm
	packaging/rpm/build target/release target/generate-rpm
