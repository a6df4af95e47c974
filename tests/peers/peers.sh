# shellcheck shell=bash
# Sourced: fetches the headers, modules and libraries of other MPIs into $cache, without installing them.

triplet=$(gcc -dumpmachine)
usr=$cache/debian/usr
lib=$usr/lib/$triplet

fetch_debian() (
    [[ -e $cache/debian/done ]] && return
    mkdir -p "$cache/debian" && cd "$cache/debian" &&
        apt-get -qq -o APT::Sandbox::User=root download libopenmpi3 libopenmpi-dev libmpich12 libmpich-dev || return
    for package in *.deb; do dpkg -x "$package" . && rm "$package" || return; done
    touch done
)

fetch_conda() {
    [[ -e $cache/$1/done ]] && return
    micromamba create --quiet --yes --no-deps --prefix "$cache/$1" --channel conda-forge "$2" >/dev/null &&
        touch "$cache/$1/done"
}

# describe PEER: sets its abi, the flags that find its headers and modules, and its libraries for C, Fortran and C++.
# shellcheck disable=SC2034
describe() {
    case $1 in
    openmpi4)
        fetch_debian || return
        abi=openmpi c=$lib/libmpi.so.40 cxx=("$lib/libmpi_cxx.so.40")
        fortran=("$lib"/libmpi_{usempif08,usempi_ignore_tkr,mpifh}.so.40)
        include=("-I$lib/openmpi/include"{,/openmpi} "-I$(echo "$lib"/fortran/gfortran-mod-*/openmpi)")
        ;;
    mpich4)
        fetch_debian || return
        abi=mpich c=$lib/libmpich.so.12 fortran=("$lib/libmpichfort.so.12") cxx=()
        include=("-I$usr/include/$triplet/mpich" "-I$(echo "$lib"/fortran/gfortran-mod-*/mpich)")
        ;;
    openmpi5)
        fetch_conda "$1" openmpi=5.0 || return
        abi=openmpi c=$cache/$1/lib/libmpi.so.40 cxx=() include=("-I$cache/$1/include")
        fortran=("$cache/$1"/lib/libmpi_{usempif08,usempi_ignore_tkr,mpifh}.so.40)
        ;;
    mpich5)
        fetch_conda "$1" 'mpich=5.0.*=h*' || return
        abi=mpich c=$cache/$1/lib/libmpi.so.12 cxx=() include=("-I$cache/$1/include")
        fortran=("$cache/$1/lib/libmpifort.so.12")
        ;;
    esac
}
