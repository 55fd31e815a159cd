from .student import Student
