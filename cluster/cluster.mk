.PHONY: test-cluster test-packages salt-layers cluster-image

# The slow layers, which hold none of our code, so that they can be built while it compiles.
salt-layers:
	scripts/need-packages mmdebstrap
	cd tests && $(PYTHON) -m cluster.images salt

cluster-image: salt-layers debug-build consul
	cd tests && $(ON_DEBUG_BUILD) $(PYTHON) -m cluster.images cluster

# Each file has containers of its own and mostly waits, so they all run at once.
test-cluster: cluster-image prepare
	$(PYTEST) tests/cluster -n 3 --dist loadfile -o timeout=600

test-packages: cluster-image prepare
	scripts/need-packages man=man-db zsh fish rpmbuild=rpm
	$(PYTEST) tests/packaging -o timeout=600
