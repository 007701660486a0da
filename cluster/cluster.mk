.PHONY: test-cluster

# Each file has containers of its own and mostly waits, so they all run at once.
# The time limit leaves out the fixtures, which may have to build the images.
test-cluster: deb rpm consul $(VENV)/.installed
	scripts/need-packages mmdebstrap ip=iproute2 man=man-db zsh fish
	$(VENV)/pytest tests/cluster tests/packaging -n 4 --dist loadfile -o timeout_func_only=true -o timeout=600
