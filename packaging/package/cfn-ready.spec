# `pack` fills in the words between at signs, and defines `staged`.
Name: cfn-ready
Version: @VERSION@
Release: 1
Summary: Readiness checks and signals for CloudFormation
License: Apache-2.0
Packager: @MAINTAINER@
AutoReqProv: no

# The binary is finished: nothing is to strip it, or to link its build id.
%global __os_install_post %{nil}
%global debug_package %{nil}
%global _build_id_links none
%global _buildhost localhost
%global use_source_date_epoch_as_buildtime 1
%global clamp_mtime_to_source_date_epoch 1

%description
@DESCRIPTION@.
The systemd units are installed, but not enabled.

%install
cp -a %{staged}/. %{buildroot}

%files
%defattr(-,root,root,-)
/usr/bin/cfn-ready
/usr/lib/systemd/system/*
/usr/lib/systemd/system-preset/*
/usr/share/bash-completion/completions/*
/usr/share/fish/vendor_completions.d/*
/usr/share/zsh/site-functions/*
%doc /usr/share/man/man1/*
%dir /usr/share/doc/cfn-ready
%license /usr/share/doc/cfn-ready/*
