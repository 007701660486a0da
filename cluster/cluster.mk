.PHONY: test-cluster test-packages prepare-cluster base-image

prepare-cluster: MORE_PACKAGES := mmdebstrap man=man-db zsh fish rpmbuild=rpm
prepare-cluster: prepare base-image

# The slow layers, which hold none of our code, so that they can be built while it compiles.
base-image: system-packages
	cd tests && $(PYTHON) -m cluster.images

# Each file has containers of its own and mostly waits, so they all run at once.
# The time limit leaves out the fixtures, which have to build the images.
IN_CONTAINERS := --dist loadfile -o timeout_func_only=true -o timeout=600

test-cluster: prepare-cluster
	$(PYTEST) tests/cluster -n 3 $(IN_CONTAINERS)

test-packages: prepare-cluster
	$(PYTEST) tests/packaging -n 2 $(IN_CONTAINERS)
