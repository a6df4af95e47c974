//! The predefined datatypes, as they are on 64-bit Linux with default Fortran kinds.

/// How the bits of a predefined type are read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Class {
    Signed,
    Unsigned,
    /// IEEE binary floating point.
    Real,
    Complex,
    /// C's `long double`.
    LongReal,
    LongComplex,
    Logical,
    Bits,
    /// No operation combines it.
    Opaque,
    /// A value and its index, laid out as a C struct.
    Pair(Basic, Basic),
    Marker,
}

const CHAR: Class = if std::ffi::c_char::MIN == 0 { Class::Unsigned } else { Class::Signed };

macro_rules! basics {
    ($($variant:ident = $name:literal, $size:literal, $external:literal, $class:expr;)*) => {
        /// A predefined datatype. Synonyms (`MPI_LONG_LONG`, `MPI_C_FLOAT_COMPLEX`) share a variant.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[repr(u8)]
        pub enum Basic {
            $(#[doc = concat!("`", $name, "`")] $variant,)*
        }

        impl Basic {
            /// Every variant, in the order of their discriminants.
            pub const ALL: &[Basic] = &[$(Self::$variant),*];

            /// Its name in MPI.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            /// Its bytes of data, which leaves out the padding of a pair.
            pub const fn size(self) -> usize {
                match self { $(Self::$variant => $size,)* }
            }

            /// Its size in the `external32` representation.
            pub const fn external32_size(self) -> usize {
                match self { $(Self::$variant => $external,)* }
            }

            pub(crate) const fn class(self) -> Class {
                match self { $(Self::$variant => $class,)* }
            }
        }
    };
}

// Name, size, size in external32, class.
basics! {
    Char = "MPI_CHAR", 1, 1, CHAR;
    SignedChar = "MPI_SIGNED_CHAR", 1, 1, Class::Signed;
    UnsignedChar = "MPI_UNSIGNED_CHAR", 1, 1, Class::Unsigned;
    Short = "MPI_SHORT", 2, 2, Class::Signed;
    UnsignedShort = "MPI_UNSIGNED_SHORT", 2, 2, Class::Unsigned;
    Int = "MPI_INT", 4, 4, Class::Signed;
    Unsigned = "MPI_UNSIGNED", 4, 4, Class::Unsigned;
    Long = "MPI_LONG", 8, 4, Class::Signed;
    UnsignedLong = "MPI_UNSIGNED_LONG", 8, 4, Class::Unsigned;
    LongLong = "MPI_LONG_LONG_INT", 8, 8, Class::Signed;
    UnsignedLongLong = "MPI_UNSIGNED_LONG_LONG", 8, 8, Class::Unsigned;
    Float = "MPI_FLOAT", 4, 4, Class::Real;
    Double = "MPI_DOUBLE", 8, 8, Class::Real;
    LongDouble = "MPI_LONG_DOUBLE", 16, 16, Class::LongReal;
    Float16 = "MPIX_C_FLOAT16", 2, 2, Class::Real;
    Wchar = "MPI_WCHAR", 4, 2, Class::Opaque;
    CBool = "MPI_C_BOOL", 1, 1, Class::Logical;
    Int8 = "MPI_INT8_T", 1, 1, Class::Signed;
    Int16 = "MPI_INT16_T", 2, 2, Class::Signed;
    Int32 = "MPI_INT32_T", 4, 4, Class::Signed;
    Int64 = "MPI_INT64_T", 8, 8, Class::Signed;
    Uint8 = "MPI_UINT8_T", 1, 1, Class::Unsigned;
    Uint16 = "MPI_UINT16_T", 2, 2, Class::Unsigned;
    Uint32 = "MPI_UINT32_T", 4, 4, Class::Unsigned;
    Uint64 = "MPI_UINT64_T", 8, 8, Class::Unsigned;
    CFloatComplex = "MPI_C_COMPLEX", 8, 8, Class::Complex;
    CDoubleComplex = "MPI_C_DOUBLE_COMPLEX", 16, 16, Class::Complex;
    CLongDoubleComplex = "MPI_C_LONG_DOUBLE_COMPLEX", 32, 32, Class::LongComplex;
    CxxBool = "MPI_CXX_BOOL", 1, 1, Class::Logical;
    CxxFloatComplex = "MPI_CXX_FLOAT_COMPLEX", 8, 8, Class::Complex;
    CxxDoubleComplex = "MPI_CXX_DOUBLE_COMPLEX", 16, 16, Class::Complex;
    CxxLongDoubleComplex = "MPI_CXX_LONG_DOUBLE_COMPLEX", 32, 32, Class::LongComplex;
    Aint = "MPI_AINT", 8, 8, Class::Signed;
    Offset = "MPI_OFFSET", 8, 8, Class::Signed;
    Count = "MPI_COUNT", 8, 8, Class::Signed;
    Byte = "MPI_BYTE", 1, 1, Class::Bits;
    Packed = "MPI_PACKED", 1, 1, Class::Opaque;
    Character = "MPI_CHARACTER", 1, 1, CHAR;
    Logical = "MPI_LOGICAL", 4, 4, Class::Logical;
    Integer = "MPI_INTEGER", 4, 4, Class::Signed;
    Real = "MPI_REAL", 4, 4, Class::Real;
    DoublePrecision = "MPI_DOUBLE_PRECISION", 8, 8, Class::Real;
    Complex = "MPI_COMPLEX", 8, 8, Class::Complex;
    DoubleComplex = "MPI_DOUBLE_COMPLEX", 16, 16, Class::Complex;
    Integer1 = "MPI_INTEGER1", 1, 1, Class::Signed;
    Integer2 = "MPI_INTEGER2", 2, 2, Class::Signed;
    Integer4 = "MPI_INTEGER4", 4, 4, Class::Signed;
    Integer8 = "MPI_INTEGER8", 8, 8, Class::Signed;
    Integer16 = "MPI_INTEGER16", 16, 16, Class::Signed;
    Real2 = "MPI_REAL2", 2, 2, Class::Real;
    Real4 = "MPI_REAL4", 4, 4, Class::Real;
    Real8 = "MPI_REAL8", 8, 8, Class::Real;
    Real16 = "MPI_REAL16", 16, 16, Class::Real;
    Complex4 = "MPI_COMPLEX4", 4, 4, Class::Complex;
    Complex8 = "MPI_COMPLEX8", 8, 8, Class::Complex;
    Complex16 = "MPI_COMPLEX16", 16, 16, Class::Complex;
    Complex32 = "MPI_COMPLEX32", 32, 32, Class::Complex;
    Logical1 = "MPI_LOGICAL1", 1, 1, Class::Logical;
    Logical2 = "MPI_LOGICAL2", 2, 2, Class::Logical;
    Logical4 = "MPI_LOGICAL4", 4, 4, Class::Logical;
    Logical8 = "MPI_LOGICAL8", 8, 8, Class::Logical;
    Logical16 = "MPI_LOGICAL16", 16, 16, Class::Logical;
    FloatInt = "MPI_FLOAT_INT", 8, 8, Class::Pair(Basic::Float, Basic::Int);
    DoubleInt = "MPI_DOUBLE_INT", 12, 12, Class::Pair(Basic::Double, Basic::Int);
    LongInt = "MPI_LONG_INT", 12, 8, Class::Pair(Basic::Long, Basic::Int);
    TwoInt = "MPI_2INT", 8, 8, Class::Pair(Basic::Int, Basic::Int);
    ShortInt = "MPI_SHORT_INT", 6, 6, Class::Pair(Basic::Short, Basic::Int);
    LongDoubleInt = "MPI_LONG_DOUBLE_INT", 20, 20, Class::Pair(Basic::LongDouble, Basic::Int);
    TwoReal = "MPI_2REAL", 8, 8, Class::Pair(Basic::Real, Basic::Real);
    TwoDoublePrecision = "MPI_2DOUBLE_PRECISION", 16, 16, Class::Pair(Basic::DoublePrecision, Basic::DoublePrecision);
    TwoInteger = "MPI_2INTEGER", 8, 8, Class::Pair(Basic::Integer, Basic::Integer);
    Lb = "MPI_LB", 0, 0, Class::Marker;
    Ub = "MPI_UB", 0, 0, Class::Marker;
}

impl Basic {
    pub(crate) fn has_long_double(self) -> bool {
        matches!(self.class(), Class::LongReal | Class::LongComplex | Class::Pair(Self::LongDouble, _))
    }

    pub(crate) fn alignment(self) -> usize {
        match self.class() {
            Class::Pair(value, index) => value.alignment().max(index.alignment()),
            Class::Complex | Class::LongComplex => self.size() / 2,
            _ => self.size().max(1),
        }
    }
}
