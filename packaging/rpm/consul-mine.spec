# Packs programs that are built already, on any distribution: hence no systemd macros.
%global unit consul-mine-agent.service
%global keeper consul-mine-keeper.service
%global debug_package %{nil}
%global __os_install_post %{nil}
%global _build_id_links none

Name: consul-mine
Version: %{mine_version}
Release: %{mine_release}
Summary: %(head -n 1 "%{_sourcedir}/description.txt")
License: Apache-2.0
Requires: /bin/kill

%description
%(tail -n +2 "%{_sourcedir}/description.txt")

%install
"%{_sourcedir}/stage" "%{programs}" "%{buildroot}"
install -D -m 644 -t "%{buildroot}/usr/share/licenses/consul-mine" "%{_sourcedir}/../LICENSE"

%post
if [ "$1" -eq 1 ]; then
  systemctl enable %{unit} || :
fi
if [ -d /run/systemd/system ]; then
  systemctl daemon-reload || :
  if [ "$1" -eq 1 ]; then
    systemctl start %{unit} || :
  else
    systemctl try-restart %{unit} %{keeper} || :
  fi
fi

%preun
# Not on an upgrade, where a stop would take the host out of the mine.
if [ "$1" -eq 0 ]; then
  systemctl disable %{unit} %{keeper} || :
  if [ -d /run/systemd/system ]; then
    systemctl stop %{unit} %{keeper} || :
  fi
fi

%postun
if [ "$1" -eq 0 ] && [ -d /run/systemd/system ]; then
  systemctl daemon-reload || :
fi

%files
%dir /etc/consul-mine
%config(noreplace) /etc/consul-mine/agent.yaml
/usr/bin/consul-mine
/usr/bin/consul-mine-agent
/usr/lib/systemd/system/%{unit}
/usr/lib/systemd/system/%{keeper}
/usr/share/consul-mine
/usr/share/bash-completion/completions/*
/usr/share/fish/vendor_completions.d/*
/usr/share/zsh/site-functions/*
%doc /usr/share/man/man1/*
%license /usr/share/licenses/consul-mine
