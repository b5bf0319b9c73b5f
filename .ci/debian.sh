# Sourced by the checks under qemu. It unpacks Debian's packages under $work, and so needs no root.
unpack() { # an architecture, then packages
    local folder="$work/$1"
    mkdir -p "$folder"/{lists,archives}/partial
    : > "$folder/status"
    local apt=(apt-get -qq -o "APT::Architecture=$1" -o "APT::Architectures=$1" -o "Dir::State=$folder"
        -o "Dir::State::status=$folder/status" -o "Dir::Cache=$folder" -o "APT::Sandbox::User=$(id -un)")
    shift
    "${apt[@]}" update
    "${apt[@]}" install --download-only --no-install-recommends "$@" > /dev/null
    for package in "$folder"/archives/*.deb; do dpkg-deb -x "$package" "$folder/root"; done
    [ -e "$folder/root/lib" ] || ln -s usr/lib "$folder/root/lib"
}
