//! The line of Python that has called mpi4py, from the interpreter that is in this process.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::OnceLock;

use libloading::os::unix::Library;

type Object = *mut c_void;

macro_rules! interpreter {
    ($($name:ident: $type:ty,)*) => {
        #[allow(non_snake_case)]
        struct Interpreter {
            $($name: $type,)*
        }

        fn interpreter() -> Option<&'static Interpreter> {
            static FOUND: OnceLock<Option<Interpreter>> = OnceLock::new();
            // SAFETY: these are the types in Python's C interface since 3.9.
            let find = || unsafe { Some(Interpreter { $($name: *Library::this().get(stringify!($name).as_bytes()).ok()?,)* }) };
            FOUND.get_or_init(find).as_ref().filter(|python| (python.Py_IsInitialized)() != 0)
        }
    };
}

interpreter! {
    Py_IsInitialized: extern "C" fn() -> c_int,
    Py_DecRef: extern "C" fn(Object),
    PyGILState_Ensure: extern "C" fn() -> c_int,
    PyGILState_Release: extern "C" fn(c_int),
    PyEval_GetFrame: extern "C" fn() -> Object,
    PyFrame_GetCode: extern "C" fn(Object) -> Object,
    PyFrame_GetLineNumber: extern "C" fn(Object) -> c_int,
    PyObject_GetAttrString: extern "C" fn(Object, *const c_char) -> Object,
    PyUnicode_AsUTF8: extern "C" fn(Object) -> *const c_char,
    PyErr_Occurred: extern "C" fn() -> Object,
    PyErr_Clear: extern "C" fn(),
    PyInterpreterState_Main: extern "C" fn() -> Object,
    PyInterpreterState_ThreadHead: extern "C" fn(Object) -> Object,
    PyThreadState_Next: extern "C" fn(Object) -> Object,
}

pub(super) fn has_one_thread() -> bool {
    interpreter().is_some_and(|python| {
        let first = (python.PyInterpreterState_ThreadHead)((python.PyInterpreterState_Main)());
        !first.is_null() && (python.PyThreadState_Next)(first).is_null()
    })
}

impl Interpreter {
    fn line(&self) -> Option<String> {
        // Nothing may be called while an exception is under way.
        (self.PyErr_Occurred)().is_null().then_some(())?;
        let frame = Some((self.PyEval_GetFrame)()).filter(|frame| !frame.is_null())?;
        let code = (self.PyFrame_GetCode)(frame);
        let file = (self.PyObject_GetAttrString)(code, c"co_filename".as_ptr());
        let name = Some(file).filter(|file| !file.is_null()).map(|file| (self.PyUnicode_AsUTF8)(file));
        // SAFETY: the string lives as long as its object.
        let name = name.filter(|name| !name.is_null()).map(|name| unsafe { CStr::from_ptr(name) }.to_string_lossy());
        let line = name.map(|name| {
            format!("{}:{}", name.rsplit('/').next().unwrap_or_default(), (self.PyFrame_GetLineNumber)(frame))
        });
        (self.PyErr_Clear)();
        [file, code].into_iter().for_each(|object| (self.Py_DecRef)(object));
        line
    }
}

/// `FILE:LINE`. It takes the interpreter's lock, so the caller must hold none that a thread of Python may want.
pub fn line() -> Option<String> {
    let python = interpreter()?;
    let state = (python.PyGILState_Ensure)();
    let line = python.line();
    (python.PyGILState_Release)(state);
    line
}
