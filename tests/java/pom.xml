<?xml version="1.0" encoding="UTF-8"?>
<!-- Maven only resolves the classpath. tests/support/redisson.py runs it, and then javac. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>redlock</groupId>
  <artifactId>redisson-peer</artifactId>
  <version>0</version>

  <dependencies>
    <dependency>
      <groupId>org.redisson</groupId>
      <artifactId>redisson</artifactId>
      <version>4.8.0</version>
    </dependency>
  </dependencies>

  <build>
    <plugins>
      <plugin>
        <artifactId>maven-dependency-plugin</artifactId>
        <version>3.6.1</version>
      </plugin>
    </plugins>
  </build>
</project>
