//! The kinds of argument: what each looks like in C, and which module of `railmpi_ffi::kind` converts it.

/// What an argument means.
#[derive(Debug)]
pub struct Kind {
    /// Its name in the table.
    pub name: &'static str,
    /// Its C type, and that in the large-count form.
    c_types: [&'static str; 2],
    /// Its module, and that in the large-count form. An empty one is the name in snake case.
    modules: [&'static str; 2],
}

const fn same(name: &'static str, c_type: &'static str) -> Kind {
    Kind { name, c_types: [c_type; 2], modules: [""; 2] }
}

/// A kind that another's module converts.
const fn like(name: &'static str, c_type: &'static str, module: &'static str) -> Kind {
    Kind { name, c_types: [c_type; 2], modules: [module; 2] }
}

const fn growing(name: &'static str, c_types: [&'static str; 2], modules: [&'static str; 2]) -> Kind {
    Kind { name, c_types, modules }
}

static KINDS: &[Kind] = &[
    same("Int", "int"),
    // A number of array elements or processes, which must not be negative.
    same("Length", "int"),
    same("Logical", "int"),
    // An int, or MPI_UNDEFINED.
    same("Maybe", "int"),
    // A place in an array of requests, or MPI_UNDEFINED. Fortran counts it from one.
    like("Index", "int", "maybe"),
    same("Rank", "int"),
    same("MaybeRank", "int"),
    same("Root", "int"),
    same("Tag", "int"),
    like("Code", "int", "int"),
    same("Assertions", "int"),
    same("ThreadLevel", "int"),
    same("Likeness", "int"),
    same("Combiner", "int"),
    same("Double", "double"),
    like("Aint", "MPI_Aint", "wide"),
    like("Offset", "MPI_Offset", "wide"),
    like("LargeNumber", "MPI_Count", "wide"),
    same("LargeMaybe", "MPI_Count"),
    // A number of elements, which must not be negative.
    growing("Count", ["int", "MPI_Count"], ["count", "large_count"]),
    // A count that is MPI_UNDEFINED where it has no value or does not fit.
    growing("MaybeCount", ["int", "MPI_Count"], ["maybe", "large_maybe"]),
    growing("Number", ["int", "MPI_Count"], ["narrow", "wide"]),
    growing("Displacement", ["int", "MPI_Aint"], ["narrow", "wide"]),
    growing("Bytes", ["MPI_Aint", "MPI_Count"], ["wide", "wide"]),
    // Memory of any type, or one of the special addresses.
    like("InBuf", "const void *", "address"),
    like("Buf", "void *", "address"),
    // An address as a result, which C passes through a `void *`.
    like("Base", "void", "address"),
    // The program's own word: an attribute's value, or the state for a callback.
    same("Word", "void *"),
    like("WordResult", "void", "word"),
    // The address of a Fortran LOGICAL of any size.
    like("AnyLogical", "void *", "word"),
    same("Text", "const char *"),
    // A string that only the root may read.
    like("RootText", "const char *", "address"),
    same("OutText", "char"),
    like("Argument", "char *", "text"),
    same("Argv", "char **"),
    like("ArgcPlace", "int *", "word"),
    like("ArgvPlace", "char ***", "word"),
    same("Weights", "const int *"),
    like("OutWeights", "int *", "weights"),
    same("Triple", "int"),
    // Arrays that are filled even when the call fails.
    like("ErrorCodes", "int *", "ints"),
    like("Indices", "int *", "ints"),
    // Results that are stored when a request completes.
    like("LateInt", "int *", "word"),
    like("LateComm", "MPI_Comm *", "word"),
    same("Comm", "MPI_Comm"),
    same("Datatype", "MPI_Datatype"),
    // A datatype in an array, which is insignificant where its count is zero.
    same("MaybeDatatype", "MPI_Datatype"),
    same("Errhandler", "MPI_Errhandler"),
    same("File", "MPI_File"),
    same("FileOrNull", "MPI_File"),
    same("Group", "MPI_Group"),
    same("Info", "MPI_Info"),
    same("InfoOrNull", "MPI_Info"),
    // An info object that is only read, and may be null.
    same("Hints", "MPI_Info"),
    same("Message", "MPI_Message"),
    same("Op", "MPI_Op"),
    same("Request", "MPI_Request"),
    same("Session", "MPI_Session"),
    same("Win", "MPI_Win"),
    // A status to fill in, which may be MPI_STATUS_IGNORE.
    same("Status", "MPI_Status *"),
    same("Statuses", "MPI_Status *"),
    // A status that must be there.
    same("RealStatus", "MPI_Status *"),
    like("InStatus", "const MPI_Status *", "real_status"),
    like("FortranStatus", "MPI_Fint *", "real_status"),
    like("InFortranStatus", "const MPI_Fint *", "real_status"),
    like("F08Status", "MPI_F08_status *", "real_status"),
    like("InF08Status", "const MPI_F08_status *", "real_status"),
    growing("UserFunction", ["MPI_User_function *", "MPI_User_function_c *"], ["word", "word"]),
    growing(
        "Conversion",
        ["MPI_Datarep_conversion_function *", "MPI_Datarep_conversion_function_c *"],
        ["word", "word"],
    ),
    like("ExtentFunction", "MPI_Datarep_extent_function *", "word"),
    like("CommErrorFunction", "MPI_Comm_errhandler_function *", "word"),
    like("FileErrorFunction", "MPI_File_errhandler_function *", "word"),
    like("SessionErrorFunction", "MPI_Session_errhandler_function *", "word"),
    like("WinErrorFunction", "MPI_Win_errhandler_function *", "word"),
    like("CopyFunction", "MPI_Copy_function *", "word"),
    like("DeleteFunction", "MPI_Delete_function *", "word"),
    like("CommCopyFunction", "MPI_Comm_copy_attr_function *", "word"),
    like("CommDeleteFunction", "MPI_Comm_delete_attr_function *", "word"),
    like("TypeCopyFunction", "MPI_Type_copy_attr_function *", "word"),
    like("TypeDeleteFunction", "MPI_Type_delete_attr_function *", "word"),
    like("WinCopyFunction", "MPI_Win_copy_attr_function *", "word"),
    like("WinDeleteFunction", "MPI_Win_delete_attr_function *", "word"),
    like("QueryFunction", "MPI_Grequest_query_function *", "word"),
    like("FreeFunction", "MPI_Grequest_free_function *", "word"),
    like("CancelFunction", "MPI_Grequest_cancel_function *", "word"),
    // MPICH's extensions.
    like("StatefulFunction", "MPIX_User_function_x *", "word"),
    like("Destructor", "MPIX_Destructor_function *", "word"),
    like("CommStatefulFunction", "MPIX_Comm_errhandler_function_x *", "word"),
    like("FileStatefulFunction", "MPIX_File_errhandler_function_x *", "word"),
    like("SessionStatefulFunction", "MPIX_Session_errhandler_function_x *", "word"),
    like("WinStatefulFunction", "MPIX_Win_errhandler_function_x *", "word"),
    like("Runs", "MPIX_Iov *", "address"),
    // The tool interface. `Room` is the length of a string, in and out, and may be null.
    like("Room", "int *", "ints"),
    like("Enum", "MPI_T_enum", "word"),
    like("CvarHandle", "MPI_T_cvar_handle", "word"),
    like("PvarHandle", "MPI_T_pvar_handle", "word"),
    like("PvarSession", "MPI_T_pvar_session", "word"),
    like("Registration", "MPI_T_event_registration", "word"),
    like("Event", "MPI_T_event_instance", "word"),
    like("Safety", "MPI_T_cb_safety", "int"),
    like("SourceOrder", "MPI_T_source_order", "int"),
    like("EventFunction", "MPI_T_event_cb_function *", "word"),
    like("EventFreeFunction", "MPI_T_event_free_cb_function *", "word"),
    like("EventDroppedFunction", "MPI_T_event_dropped_cb_function *", "word"),
];

pub(crate) fn snake_case(name: &str) -> String {
    let letters = name.char_indices().flat_map(|(place, letter)| {
        [(place != 0 && letter.is_uppercase()).then_some('_'), Some(letter.to_ascii_lowercase())]
    });
    letters.flatten().collect()
}

impl Kind {
    pub(crate) fn named(name: &str) -> &'static Self {
        KINDS.iter().find(|kind| kind.name == name).unwrap_or_else(|| panic!("the table names an unknown kind, {name}"))
    }

    /// Whether it is wider in the large-count form.
    pub fn grows(&self) -> bool {
        self.c_types[0] != self.c_types[1]
    }

    /// Its C type.
    pub fn c_type(&self, large: bool) -> &'static str {
        self.c_types[usize::from(large)]
    }

    pub(crate) fn module(&self, large: bool) -> String {
        match self.modules[usize::from(large)] {
            "" => format!("kind::{}", snake_case(self.name)),
            module => format!("kind::{module}"),
        }
    }
}
