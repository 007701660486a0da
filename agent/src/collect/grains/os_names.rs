//! What Salt calls a distribution, its family and its packages' architecture.

/// The `os` grain for the `NAME` in os-release.
pub(super) fn os(full_name: &str) -> String {
    let name = without_linux(full_name);
    let squeezed: String = name.to_lowercase().chars().filter(|&c| c != ' ').take(10).collect();
    let known = match squeezed.as_str() {
        "alibabaclo" => "Alinux",
        "almalinux" | "almalinuxk" => "AlmaLinux",
        "amazonami" => "Amazon",
        "astra(orel" => "AstraLinuxCE",
        "astra(smol" => "AstraLinuxSE",
        "cloudlinux" | "cloudserve" => "CloudLinux",
        "enterprise" | "oracleserv" => "OEL",
        "fedoraremi" => "Fedora",
        "linuxmint" => "Mint",
        "manjarolin" => "Manjaro",
        "pop!_os" => "Pop",
        "redhatente" => "RedHat",
        "scientific" => "ScientificLinux",
        "sles" => "SUSE",
        "slesexpand" => "RES",
        "univention" => "Univention",
        "void" => "Void",
        _ => &name,
    };
    known.to_owned()
}

fn without_linux(name: &str) -> String {
    let endings = [" GNU/Linux", " Linux", " linux", "-Linux"];
    endings.iter().fold(name.to_owned(), |name, word| name.replace(word, "")).trim().to_owned()
}

/// The `os_family` grain. A distribution that Salt does not know is a family of its own.
pub(super) fn family(os: &str) -> &str {
    const FAMILIES: [(&str, &str); 5] = [
        (
            "Debian",
            "antiX,AstraLinuxCE,AstraLinuxSE,Cumulus,Deepin,Devuan,elementary,elementary OS,Kali,KDE neon,\
             Linaro,Mendel,Mint,OSMC,Parrot OS,Pop,Raspbian,Trisquel,TurnKey,Ubuntu,Univention",
        ),
        (
            "RedHat",
            "Alinux,AlmaLinux,ALT,AlterOS,Amazon,CentOS,CentOS Stream,CloudLinux,Fedora,OEL,openEuler,RED OS,\
             RES,Rocky,Sangoma,ScientificLinux,Virtuozzo,VMware Photon OS,XCP-ng,XenServer",
        ),
        ("Suse", "openSUSE,openSUSE Leap,openSUSE Tumbleweed,SLED,SLES_SAP,SUSE"),
        ("Arch", "Antergos,Arch ARM,EndeavourOS,Manjaro,Manjaro ARM"),
        ("Gentoo", "Funtoo"),
    ];
    let found = FAMILIES.iter().find(|(_, members)| members.split(',').any(|member| member == os));
    found.map_or(os, |(family, _)| family)
}

/// The `osarch` grain for the kernel's name of the processor.
pub(super) fn architecture<'a>(family: &str, cpu: &'a str) -> &'a str {
    match (family, cpu) {
        ("Debian", "x86_64") => "amd64",
        ("Debian", "aarch64") => "arm64",
        ("Debian", "armv6l" | "armv7l") => "armhf",
        ("Debian", "i586" | "i686") => "i386",
        ("Debian", "ppc64le") => "ppc64el",
        _ => cpu,
    }
}
