<Error><Code>NoSuchKey</Code></Error>
